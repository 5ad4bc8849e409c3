"""Get logits by running the user's ``validation_step`` until its network has given them.

That step prepares inputs as training does, but does not mix them. It runs on a stand-in for the
module and is left early, so that it logs nothing and updates no metric.
"""

from contextlib import ExitStack
from copy import deepcopy
from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics import Metric

from lightning_symnoise._capture.networks import possible_logits
from lightning_symnoise._compat import forward_hook, stand_in

_LARGEST_COPY = 1 << 22


class _Found(BaseException):
    """Passes through the step's own ``except Exception``."""


def replayed(module: LightningModule, batch: Any, width: int, head: Tensor | None) -> Tensor:
    """The first output with ``width`` columns of ``forward``, or of the network with ``head``."""
    other, in_forward = stand_in(module), False

    def stop_at(output: Any) -> None:
        found = [one for one in possible_logits(output) if one.numel() == len(one) * width]
        if len(found) == 1:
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
    raise ValueError(f"validation_step gave no output of {width} numbers")


def _is_metrics(child: nn.Module) -> bool:
    """Whether it is a metric, or a container of some."""
    holds_one = any(isinstance(part, Metric) for part in child.modules())
    return isinstance(child, Metric) or (holds_one and next(child.parameters(), None) is None)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass
