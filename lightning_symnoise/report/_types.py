"""The parts that a report is made of."""

from dataclasses import dataclass
from enum import IntEnum

import torch


class Action(IntEnum):
    """What we propose to do with a row. The numbers are stored in files, so they never change."""

    KEEP = 0
    RELABEL = 1
    DROP = 2
    REVIEW = 3


@dataclass(frozen=True)
class ReportWarning:
    """A reason to doubt a report: a stable ``code`` for programs and a ``message`` for people."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


# The tensors with one entry a row. ``ids`` is not among them, because it may hold strings.
COLUMNS = {
    "labels": torch.int64,
    "suggested": torch.int64,
    "flagged": torch.bool,
    "score": torch.float32,
    "action": torch.int8,
    "seen": torch.bool,
    "mass": torch.float32,
    "top_classes": torch.int64,
    "top_weights": torch.float32,
}
