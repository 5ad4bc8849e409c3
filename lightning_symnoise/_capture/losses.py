"""Find the logits and targets that a step's loss was computed from."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lightning_symnoise._capture.head import (
    Head,
    head_below,
    is_linear,
    linear_output,
    name_of,
    nearest_parameter,
    nodes_from,
)
from lightning_symnoise._capture.outputs import NETWORK_NODES, Output, output_of_call
from lightning_symnoise._compat import (
    LOSS_NODES,
    SOFTMAX_NODES,
    TARGET_NODES,
    override,
    saved_target,
    saved_tensor,
)


class LossCall(NamedTuple):
    """One term of a loss. ``logits`` may be log-probabilities, which differ by a constant a row.

    Attributes:
        binary: Whether each logit went through a sigmoid of its own.
        guessed: Whether the loss is hand-written, so that ``target`` may be a weight or a mask.
        scaled: Whether a softmax or a sigmoid gave the logits their scale.
        head: What `head_below` found, where it was asked.
        parameter: The one nearest to the loss, which tells whose head this is.
    """

    logits: Tensor
    target: Tensor
    binary: bool
    ignore_index: int = -100
    guessed: bool = False
    scaled: bool = True
    head: Head | bool = False
    parameter: Tensor | None = None

    @property
    def width(self) -> int:
        """The number of outputs for each sample."""
        if self.logits.ndim == 2 and self.target.shape == self.logits.shape:
            return self.logits.shape[1]
        return self.logits.numel() // max(1, self.target.numel())


def _logits(values: Tensor, kind: str) -> Tensor:
    if kind == "probabilities":
        return values.detach().float().clamp(min=1e-30).log()
    return values.detach().float().logit(1e-7) if kind == "probability" else values.detach()


def calls_behind(loss: Tensor, heads: bool = False, thorough: bool = False) -> list[LossCall]:
    """Walk the autograd graph from the loss. The network below a loss node is not entered.

    Args:
        heads: Also look for each term's head.
        thorough: Look for hand-written terms even if there are some of torch's.
    """
    found: list[tuple[LossCall, Any]] = []
    for node in nodes_from(loss.grad_fn, lambda node: name_of(node) in LOSS_NODES, inf):
        kind = LOSS_NODES.get(name_of(node))
        if kind is not None and (given := saved_tensor(node, "self")) is not None:
            target, ignored = saved_target(node)
            call = LossCall(_logits(given, kind), target, kind != "classes", ignored)
            found.append((call, node.next_functions[0][0]))
    outputs: dict[Any, Tensor | None] = {}
    if thorough or not found:
        found += _hand_written(loss, outputs)
    if not heads:
        return [call for call, _ in found]
    calls = []
    for call, node in found:
        with suppress(RuntimeError):  # sharded or quantised weights cannot be multiplied here
            call = call._replace(parameter=nearest_parameter(node))
            call = call._replace(head=head_below(node, outputs))
        calls.append(call)
    return calls


def _ends_the_loss(node: Any) -> bool:
    name = name_of(node)
    return (
        name in SOFTMAX_NODES
        or name in LOSS_NODES
        or is_linear(node)
        or name.startswith(NETWORK_NODES)
    )


def _hand_written(loss: Tensor, outputs: dict[Any, Any]) -> Iterator[tuple[LossCall, Any]]:
    """Pair each constant of the loss with the softmax, sigmoid or linear layer that it meets."""
    for node in nodes_from(loss.grad_fn, _ends_the_loss, inf):
        for name in TARGET_NODES.get(name_of(node), ()):
            target = saved_tensor(node, name)
            if target is None or target.requires_grad or not target.ndim:
                continue
            for below in filter(_ends_the_loss, nodes_from(node, _ends_the_loss)):
                if (call := _term(below, target, outputs)) is not None:
                    yield call, below


def _term(node: Any, target: Tensor, outputs: dict[Any, Any]) -> LossCall | None:
    name, kind = SOFTMAX_NODES.get(name_of(node), ("", "head"))
    if node not in outputs:
        values = (
            saved_tensor(node, name) if name else linear_output(node) if is_linear(node) else None
        )
        outputs[node] = None if values is None else _logits(values, kind)
    if (logits := outputs[node]) is None or not logits.ndim:
        return None
    binary = kind in ("logit", "probability")
    single = logits.numel() == len(logits)  # says nothing of the threshold without a sigmoid
    picks = not target.is_floating_point() and target.dtype != torch.bool
    if single:
        fits = binary and target.numel() == len(logits)
    else:
        fits = target.shape == logits.shape or (picks and target.numel() == len(logits))
    if not fits:
        return None
    if target.is_floating_point():  # as in -target * log_softmax(logits)
        target = (-target).where(target.amax() <= 0, target)
    return LossCall(logits, target, binary, guessed=True, scaled=bool(name))


_LOSSES = (F.cross_entropy, F.nll_loss, F.binary_cross_entropy_with_logits, F.binary_cross_entropy)


def call_of(func: Callable[..., Any], args: Any, kwargs: Any) -> LossCall | None:
    """What a function mode is told, if that is one of torch's classification losses."""
    if func not in _LOSSES:
        return None
    logits = args[0] if args else kwargs["input"]
    target = args[1] if len(args) > 1 else kwargs["target"]
    binary = func is not F.cross_entropy and func is not F.nll_loss
    logits = _logits(logits, "probability" if func is F.binary_cross_entropy else "classes")
    return LossCall(logits, target.detach(), binary, kwargs.get("ignore_index", -100))


class LossHook(TorchFunctionMode):
    """Notes the calls of loss functions during ``strategy.training_step``.

    A function mode turns off the fast path of torch's transformer layers, so it is used only in
    compiled steps, which do not take that path.
    """

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.calls: list[LossCall] = []
        self.outputs: list[Output] = []
        step = trainer.strategy.training_step

        def hooked_step(*args: Any, **kwargs: Any) -> Any:
            self.calls, self.outputs = [], []
            with self:
                return step(*args, **kwargs)

        self.detach = override(trainer.strategy, "training_step", hooked_step)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        output = output_of_call(func, args, kwargs)
        if output is not None and (args[0] if args else kwargs["input"]).requires_grad:
            self.outputs.append(output)
            if (call := call_of(func, args, kwargs)) is not None:
                self.calls.append(call)
        return func(*args, **kwargs)
