"""Read a step's outputs and targets where its plan says they are, without reading a value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_symnoise._capture.messages import return_hint
from lightning_symnoise._capture.outputs import Output
from lightning_symnoise._capture.parts.layouts import Layout, Shaped, from_bytes
from lightning_symnoise._datasets import Path, follow
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import sent_to
from lightning_symnoise._tasks import Regression


@dataclass(frozen=True)
class PartsReader:
    """What the step returns comes first.

    Attributes:
        origin, place: Which of the step's outputs of that origin is watched.
        field: Where the batch has the targets, or something of their shape.
        from_loss, from_field: Whose targets count. With both, the field says which are unknown.
        mask: Where the batch has a field that is 0 for padding and unknown cells.
        filler: What stands for an unknown number. The mask hides no other.
        in_bytes: Whether the field may hold masks of 0 and 255.
    """

    layout: Layout
    origin: str
    place: int
    field: Path | None
    from_loss: bool
    from_field: bool
    mask: Path | None = None
    ignore_index: int = -100
    filler: float = 0.0
    in_bytes: bool = False

    def read(self, outputs: list[Output], given: Mapping[str, Any], batch: Any) -> Shaped:
        own = [one for one in outputs if one.origin == self.origin][self.place : self.place + 1]
        try:
            values = given["logits"].detach() if "logits" in given else own[0].values
            target = given["labels"].detach() if "labels" in given else self._target(own, batch)
            return self.layout(values, sent_to(target, values.device))
        except (IndexError, KeyError, RuntimeError) as error:
            raise RecordingError(
                f"A later step has another loss or other shapes than the first ({error}). End "
                "training_step with" + return_hint("logits", "labels").rstrip()
            ) from None

    def _target(self, own: list[Output], batch: Any) -> Tensor:
        field = None if self.field is None else follow(batch, self.field).detach()
        if self.in_bytes and field is not None:
            field = from_bytes(field)
        target = own[0].target if self.from_loss else field
        assert target is not None
        if self.from_loss and field is not None:
            target = target.reshape(field.shape)
            if self.from_field:
                field = sent_to(field, target.device).float()
                known = (field >= 0) & (field <= 1) if self.layout.axis is None else field >= 0
                target = target.float().where(known, -1)
        if self.mask is None:
            return target
        known = sent_to(follow(batch, self.mask), target.device).reshape(target.shape) != 0
        target = target.float()
        if isinstance(self.layout.task, Regression):
            return target.where(known | (target != self.filler), float("nan"))
        return target.where(known, -1)
