"""Each unit's mean over the passes of a run, in which the best passes weigh most.

Its size does not depend on the number of passes, and so none is thinned.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state.keys import Keys
from lightning_symnoise._tasks import TASKS, Task, Units

UNIT_KEYS = Keys("rows parts labels values others other_values")
_POWER = 4  # a pass with half the best merit weighs a sixteenth as much


class LabelsChangedError(RecordingError):
    """A row came with another label than before."""


@dataclass(frozen=True)
class UnitMeans:
    """``weights`` ``[N]`` is the summed weight of each row's passes."""

    task: Task
    units: Units
    weights: Tensor

    @staticmethod
    def empty(task: Task, rows: int) -> "UnitMeans":
        return UnitMeans(task, Units.join([]), torch.zeros(rows, dtype=torch.float64))

    def moved(self, rows: Tensor | None, size: int) -> "UnitMeans":
        if rows is None:
            return self
        weights = self.weights.new_zeros(size).index_copy_(0, rows, self.weights)
        return replace(self, units=self.units.moved(rows).ordered(), weights=weights)

    def with_pass(self, units: Units, rows: Tensor) -> "UnitMeans":
        """``rows`` has each visit's row, or -1 where it does not count. A row's first counts."""
        visits, size = torch.arange(len(rows)), len(self.weights)
        first = visits.new_full((size + 1,), len(rows)).scatter_reduce_(0, rows + 1, visits, "amin")
        rows = rows.masked_fill(first[rows + 1] != visits, -1)
        new, rows = units.moved(rows).ordered(), rows[rows >= 0]
        if not len(new.rows):
            return self
        alone = new._replace(rows=new.rows.unique_consecutive(return_inverse=True)[1].int())
        weight = max(self.task.merit(alone, len(rows)) ** _POWER, 1e-200)
        weights = self.weights.index_put((rows,), self.weights[rows] + weight)
        shares = torch.zeros(size).index_put_((rows,), (weight / weights[rows]).float())
        old, new = _aligned(self.units, new)
        mixed = self.task.blended(old, new, shares[old.rows])
        return UnitMeans(self.task, self.task.pruned(mixed), weights)

    def state(self) -> dict[str, Any]:
        task = {"task": self.task.name, "width": self.task.width}
        return {**task, **UNIT_KEYS.dump(self.units), "weights": self.weights}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "UnitMeans":
        task = TASKS[state["task"]](state["width"])
        return UnitMeans(task, Units(**UNIT_KEYS.load(state)), state["weights"])


def _aligned(old: Units, new: Units) -> tuple[Units, Units]:
    """Both with the units of either. One that a side lacks has the value 0 there."""
    if not (old.rows.equal(new.rows) and old.parts.equal(new.parts)):
        keys, places = torch.cat([old.keys, new.keys]).unique(return_inverse=True)
        first, second = places.split([len(old.rows), len(new.rows)])
        old, new = (
            _spread(old, first, new, second, len(keys)),
            _spread(new, second, old, first, len(keys)),
        )
    if len(changed := old.rows[old.labels != new.labels].unique()):
        raise LabelsChangedError(
            f"{len(changed):,} samples came with more than one target. Either targets change "
            "during training, as under mixup or random cropping of a text, or rows are reordered "
            'on their way to the loss. For those, return {"loss": loss, "symnoise": {"ids": ids}}.'
        )
    return old, new


def _spread(own: Units, places: Tensor, other: Units, others: Tensor, size: int) -> Units:
    spread = Units(*(column.new_empty(size) for column in own))
    for column, theirs in zip(spread, other, strict=True):
        column[others] = theirs
    spread.values.zero_()
    spread.other_values.zero_()
    for column, ours in zip(spread, own, strict=True):
        column[places] = ours
    return spread
