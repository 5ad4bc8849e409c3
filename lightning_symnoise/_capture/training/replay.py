"""Get logits by running the user's ``validation_step`` until its network has given them.

That step prepares inputs as training does, but does not mix them. It runs on a stand-in for the
module and is left early, so that it logs nothing and updates no metric.
"""

from contextlib import ExitStack
from copy import copy, deepcopy
from numbers import Number
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from lightning_symnoise._capture.networks import possible_logits
from lightning_symnoise._compat import forward_hook, stand_in

_LARGEST_COPY, _LONGEST_CONTAINER, _DEEPEST = 1 << 22, 200, 3


class _Found(BaseException):
    """Passes through the step's own ``except Exception``."""


def replayed(module: LightningModule, batch: Any, width: int, head: Tensor | None) -> Tensor:
    """The first output with ``width`` columns of ``forward``, or of the network with ``head``."""
    other, in_forward = stand_in(module), False
    watched = [*module.parameters()][-1] if head is None else head
    address, values = watched.data_ptr(), watched.detach().flatten()[:64].clone()

    def stop_at(output: Any) -> None:
        found = [one for one in possible_logits(output) if one.numel() == len(one) * width]
        # A step that has swapped in averaged weights must run on, to put the trained ones back.
        kept = watched.detach().flatten()[:64].allclose(values, 0, 0, equal_nan=True)
        if len(found) == 1 and kept and watched.data_ptr() == address:
            raise _Found(found[0])

    def forward(*args: Any, **kwargs: Any) -> Any:
        nonlocal in_forward
        in_forward = True
        output = type(module).forward(other, *args, **kwargs)
        in_forward = False
        stop_at(output)
        return output

    def after_network(_: nn.Module, args: Any, output: Any) -> None:
        if not in_forward:
            stop_at(output)

    vars(other).update(forward=forward, log=_nothing, log_dict=_nothing)
    for name, value in [*vars(module).items(), *module.named_buffers(recurse=False)]:
        if isinstance(value, Tensor) and value.numel() <= _LARGEST_COPY:
            setattr(other, name, value.detach().clone())  # the step may count in place
        elif not name.startswith("_") and name in vars(module):
            vars(other)[name] = _own(vars(other)[name])
    with ExitStack() as hooks:
        for name, child in module.named_children():
            if _is_metrics(child):
                setattr(other, name, deepcopy(child))
            elif any(head is None or weight is head for weight in child.parameters()):
                hooks.enter_context(forward_hook(child, after_network))
        try:
            other.validation_step(batch, 0)
        except _Found as found:
            return found.args[0]
    raise ValueError(f"validation_step gave no output of {width} numbers from the trained weights")


def _own(value: Any, depth: int = _DEEPEST) -> Any:
    """A copy of whatever a step that runs to its end may count or collect in."""
    if isinstance(value, Metric | MetricCollection):
        return deepcopy(value)
    if isinstance(value, list | dict) and depth:
        value = copy(value)
        if len(value) <= _LONGEST_CONTAINER:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                value[key] = _own(value[key], depth - 1)
        return value
    fields = getattr(value, "__dict__", {}).values()
    is_meter = fields and all(isinstance(one, Number | str | Tensor) for one in fields)
    return copy(value) if is_meter else value


def _is_metrics(child: nn.Module) -> bool:
    """Whether it is a metric, or a container of some."""
    holds_one = any(isinstance(part, Metric) for part in child.modules())
    return isinstance(child, Metric) or (holds_one and next(child.parameters(), None) is None)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass
