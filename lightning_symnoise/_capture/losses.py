"""Find the logits and targets that a step gave to torch's classification losses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lightning_symnoise._compat import LOSS_NODES, override, saved_target, saved_tensor


class LossCall(NamedTuple):
    """``logits`` may be log-probabilities, which differ by a constant in each row."""

    logits: Tensor
    target: Tensor
    binary: bool
    ignore_index: int = -100


def _logit(probabilities: Tensor) -> Tensor:
    return probabilities.detach().float().logit(1e-7)


def calls_behind(loss: Tensor) -> list[LossCall]:
    """Walk the autograd graph from the loss. The network below a loss node is not entered."""
    calls = []
    stack: list[Any] = [loss.grad_fn]
    met = {None, loss.grad_fn}
    while stack and (node := stack.pop()) is not None:
        if (kind := LOSS_NODES.get(type(node).__name__)) is None:
            for child, _ in node.next_functions:
                if child not in met:
                    met.add(child)
                    stack.append(child)
        elif (given := saved_tensor(node, "self")) is not None:
            logits = _logit(given) if kind == "probability" else given.detach()
            target, ignored = saved_target(node)
            calls.append(LossCall(logits, target, kind != "classes", ignored))
    return calls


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


class LossHook(TorchFunctionMode):
    """Notes the calls of loss functions during ``strategy.training_step``.

    A function mode turns off the fast path of torch's transformer layers, so it is used only in
    compiled steps, which do not take that path.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.calls: list[LossCall] = []
        step = trainer.strategy.training_step

        def hooked_step(*args: Any, **kwargs: Any) -> Any:
            self.calls = []
            with self:
                return step(*args, **kwargs)

        self.detach = override(trainer.strategy, "training_step", hooked_step)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        call = call_of(func, args, kwargs)
        if call is not None and (args[0] if args else kwargs["input"]).requires_grad:
            self.calls.append(call)
        return func(*args, **kwargs)
