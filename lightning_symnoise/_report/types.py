"""The parts that a report is made of."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._scoring import Actions, Scores


class Action(IntEnum):
    """What we propose to do with a row. The numbers are stored in files, so they never change."""

    KEEP = 0
    RELABEL = 1
    DROP = 2
    REVIEW = 3


def action_codes(actions: Actions) -> Tensor:
    codes = actions.flagged.to(torch.int8) * Action.REVIEW
    return codes.masked_fill(actions.drop, Action.DROP).masked_fill(actions.relabel, Action.RELABEL)


@dataclass(frozen=True)
class ReportWarning:
    """A reason to doubt a report: a stable ``code`` for programs and a ``message`` for people."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Cut:
    """The top of a report's list, and what its scores lead one to expect of it.

    Attributes:
        rows: Positions in the report, most suspect first.
        threshold: The lowest score among them; NaN when there are none.
        precision: The expected share of them that is wrong; NaN when there are none.
        recall: Their expected share of all wrong labels; NaN when no label should be wrong.
        expected_wrong: The expected number of wrong labels among them.
    """

    rows: Tensor
    threshold: float
    precision: float
    recall: float
    expected_wrong: float

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        if not len(self):
            return "<Cut: no rows>"
        return (
            f"<Cut: {len(self):,} rows with score >= {self.threshold:.3f}; expect "
            f"{self.expected_wrong:,.0f} wrong, precision {self.precision:.0%}, "
            f"recall {self.recall:.0%}>"
        )


class PredictionHistory(NamedTuple):
    """How the most suspect rows fared over a run's epochs, or among an ensemble's members.

    Attributes:
        rows: ``[S]`` positions in the report.
        steps: ``[T]`` the epochs' or members' numbers.
        classes: ``[S, T]`` the predicted class, or -1 where there was none.
        chances: ``[S, T]`` the probability of the given label.
    """

    rows: Tensor
    steps: Tensor
    classes: Tensor
    chances: Tensor


class Uncalibrated(NamedTuple):
    """The entry point's own columns, which each calibration starts from."""

    score: Tensor
    suggested: Tensor
    mass: Tensor


class Unreviewed(NamedTuple):
    """The rest of the entry point's own verdict, which a reopened row goes back to.

    Attributes:
        rates: ``[3]`` the noise rate and the ends of its range.
    """

    flagged: Tensor
    action: Tensor
    rates: Tensor


class Scored(NamedTuple):
    """What the scorer found besides the scores, which calibrating and pooling start from.

    Attributes:
        best_other: ``[N]`` the likeliest true class if the label is wrong, or -1.
        share: ``[N]`` its probability in that case.
        rate_range: ``[2]`` before any person's answers.
    """

    best_other: Tensor
    share: Tensor
    rate_range: Tensor

    @staticmethod
    def of(scores: Scores) -> "Scored":
        ends = torch.tensor(scores.rate_range, dtype=torch.float64)
        return Scored(scores.best_other.contiguous(), scores.share.contiguous(), ends)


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
# Those that only some reports have.
OPTIONAL_COLUMNS = {
    "conflicts": torch.int64,
    "duplicates": torch.int64,
    "outlier_score": torch.float32,
    "_junk": torch.int8,
    "_splits": torch.int32,
}
