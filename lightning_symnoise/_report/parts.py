"""A report's verdict on each tag, token, mask class or output, where targets have such parts."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._tasks import TASKS, Edits, Pixels, Task

COLUMNS = "rows", "parts", "labels", "suggested", "score"
_LIKELY = 0.5


@dataclass(frozen=True, eq=False)
class Parts:
    """``[U]`` each, by row and part. ``score`` is from before any person's answers."""

    task: Task
    rows: Tensor
    parts: Tensor
    labels: Tensor
    suggested: Tensor
    score: Tensor

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Parts)
            and self.task == other.task
            and all(getattr(self, name).equal(getattr(other, name)) for name in COLUMNS)
        )

    @cached_property
    def suspect(self) -> Tensor:
        """``[U]`` whether a unit is what is wrong with its row, if anything is."""
        rows = self.rows.long()
        best = torch.zeros(int(rows[-1]) + 1 if len(rows) else 0)
        best.scatter_reduce_(0, rows, self.score, "amax")
        return (self.score > 0) & (self.score >= _LIKELY * best[rows])

    @cached_property
    def digest(self) -> str:
        """Of the targets. Random crops change which classes a mask holds."""
        digest = hashlib.sha256(f"{self.task.name} {self.task.width}".encode())
        if not isinstance(self.task, Pixels):
            given = self.labels != (self.task.absent if self.task.absent is not None else np.nan)
            for column in (self.rows, self.parts, self.labels):
                digest.update(column[given].numpy().tobytes())
        return digest.hexdigest()

    def span(self, row: int) -> slice:
        return slice(*self.rows.numpy().searchsorted(np.array([row, row + 1], np.int32)).tolist())

    def given(self, row: int) -> dict[int, float]:
        span = self.span(row)
        return dict(zip(self.parts[span].tolist(), self.labels[span].tolist(), strict=True))

    def proposed(self, row: int) -> Edits:
        span = self.span(row)
        columns = (
            one[span][self.suspect[span]].tolist()
            for one in (self.parts, self.labels, self.suggested)
        )
        return tuple(zip(*columns, strict=True))

    def values(self, row: int) -> Callable[[int], float | None]:
        """From a part to its label in this row, if it has one."""
        given, task = self.given(row), self.task
        return lambda part: given.get(part, task.absent if part < task.width else None)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = {f"part_{name}": getattr(self, name).clone() for name in COLUMNS}
        return {"task": self.task.name, "width": self.task.width}, tensors

    @staticmethod
    def from_state(fields: dict[str, Any], tensors: dict[str, Tensor]) -> "Parts":
        columns = (tensors[f"part_{name}"] for name in COLUMNS)
        return Parts(TASKS[fields["task"]](fields["width"]), *columns)


def is_same(one: float, other: float) -> bool:
    """Targets are kept in single precision."""
    return bool(np.float32(one) == np.float32(other))


def outstanding(edits: Edits, value_of: Callable[[int], float | None]) -> Edits | None:
    """Those still to be made, or None if the target has changed in another way.

    A part may be edited more than once, and have any of the values along the way.
    """
    steps: dict[int, list[float]] = {}
    for part, before, after in edits:
        steps.setdefault(part, []).extend((before, after))
    left = []
    for part, values in sorted(steps.items()):
        now = value_of(part)
        reached = [one for one in values if now is not None and is_same(now, one)]
        if not reached:
            return None
        if not is_same(reached[0], values[-1]):
            left.append((part, reached[0], values[-1]))
    return tuple(left)


def renumbered(
    edits: Edits, task: Task, theirs: Sequence[str] | None, ours: Sequence[str] | None
) -> Edits | None:
    """By name, from another dataset's numbering. None if a name is gone."""
    if not theirs or not ours or list(theirs) == list(ours):
        return edits
    numbers = {k: list(ours).index(name) for k, name in enumerate(theirs) if name in ours}
    try:
        if task.names_parts:
            return tuple(sorted((numbers[part], before, after) for part, before, after in edits))
        return tuple((part, numbers[int(old)], numbers[int(new)]) for part, old, new in edits)
    except KeyError:
        return None
