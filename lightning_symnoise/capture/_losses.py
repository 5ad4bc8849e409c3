"""Find the logits and targets that a step gave to torch's classification losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class LossCall(NamedTuple):
    """``logits`` may be log-probabilities, which differ by a constant in each row."""

    logits: Tensor
    target: Tensor
    binary: bool
    ignore_index: int = -100


def _from_nll(node: Any) -> LossCall:
    # torch hands the index back as an unsigned number.
    ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63
    return LossCall(node._saved_self.detach(), node._saved_target, False, ignored)


def _from_binary_logits(node: Any) -> LossCall:
    return LossCall(node._saved_self.detach(), node._saved_target.detach(), True)


def _from_probabilities(node: Any) -> LossCall:
    return LossCall(_logit(node._saved_self), node._saved_target.detach(), True)


def _logit(probabilities: Tensor) -> Tensor:
    return probabilities.detach().float().logit(1e-7)


_NODES = {
    "NllLossBackward0": _from_nll,
    "NllLoss2DBackward0": _from_nll,
    "BinaryCrossEntropyWithLogitsBackward0": _from_binary_logits,
    "BinaryCrossEntropyBackward0": _from_probabilities,
}


def calls_behind(loss: Tensor) -> list[LossCall]:
    """Walk the autograd graph from the loss. The network below a loss node is not entered."""
    calls = []
    stack: list[Any] = [loss.grad_fn]
    met = {None, loss.grad_fn}
    while stack and (node := stack.pop()) is not None:
        read = _NODES.get(type(node).__name__)
        if read is None:
            for child, _ in node.next_functions:
                if child not in met:
                    met.add(child)
                    stack.append(child)
        # Reading through a hook would rerun a checkpointed forward pass, and its side effects.
        elif not is_hooked(node, "self"):
            calls.append(read(node))
    return calls


def is_hooked(node: Any, name: str) -> bool:
    """Whether a tensor that a node has saved can only be read through someone's hook."""
    saved = getattr(node, f"_raw_saved_{name}")
    if hasattr(saved, "unpack_hook"):
        return saved.unpack_hook is not None
    # torch 2.6 tells only by refusing a second pair of hooks. Ours leave the tensor as it is.
    if __name__ not in node.metadata:
        try:
            saved.register_hooks(lambda tensor: tensor.detach(), lambda tensor: tensor)
        except RuntimeError:
            return True
        node.metadata[__name__] = True  # a retained graph is walked again
    return False


def is_compiled(module: LightningModule) -> bool:
    """Whether the whole step is compiled, which hides the loss from `calls_behind`."""
    return module._compiler_ctx is not None


_LOSSES = (F.cross_entropy, F.nll_loss, F.binary_cross_entropy_with_logits, F.binary_cross_entropy)


def call_of(func: Callable[..., Any], args: Any, kwargs: Any) -> LossCall | None:
    """What a function mode is told, if that is a classification loss with hard labels."""
    if func not in _LOSSES:
        return None
    logits = args[0] if args else kwargs["input"]
    target = args[1] if len(args) > 1 else kwargs["target"]
    binary = func is not F.cross_entropy and func is not F.nll_loss
    if not binary and torch.is_floating_point(target):
        return None
    logits = _logit(logits) if func is F.binary_cross_entropy else logits.detach()
    return LossCall(logits, target.detach(), binary, kwargs.get("ignore_index", -100))


class LossListener(TorchFunctionMode):
    """Hears the loss functions being called during ``strategy.training_step``.

    A function mode turns off the fast path of torch's transformer layers, so it is used only in
    compiled steps, which do not take that path.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.calls: list[LossCall] = []
        self._strategy = trainer.strategy
        self._shadowed = vars(self._strategy).get("training_step")
        step = self._strategy.training_step

        def listening_step(*args: Any, **kwargs: Any) -> Any:
            self.calls = []
            with self:
                return step(*args, **kwargs)

        vars(self._strategy)["training_step"] = listening_step

    def detach(self) -> None:
        del vars(self._strategy)["training_step"]
        if self._shadowed is not None:
            vars(self._strategy)["training_step"] = self._shadowed

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        call = call_of(func, args, kwargs)
        if call is not None and (args[0] if args else kwargs["input"]).requires_grad:
            self.calls.append(call)
        return func(*args, **kwargs)
