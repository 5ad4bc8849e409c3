"""Where to cut the list, and what to expect of the rows above."""

from math import nan
from numbers import Integral
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lightning_symnoise.report._rows import by_score, suspects
from lightning_symnoise.report._types import Cut

if TYPE_CHECKING:
    from lightning_symnoise.report._report import NoiseReport

# Scores are float32, in which 0.7 is a little less than 0.7.
_ROUNDING = 1 - 1e-7


def cut(report: "NoiseReport", **wishes: float | None) -> Cut:
    given = {name: value for name, value in wishes.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"A cut follows one wish, but got {' and '.join(given)}.")
    rows = _rows(report, *given.popitem()) if given else suspects(report)
    wrong, total = float(report.score[rows].sum(dtype=torch.float64)), report.expected_wrong
    return Cut(
        rows=rows,
        threshold=float(report.score[rows[-1]]) if len(rows) else nan,
        precision=wrong / len(rows) if len(rows) else nan,
        recall=min(wrong / total, 1.0) if total else nan,
        expected_wrong=wrong,
    )


def _rows(report: "NoiseReport", wish: str, value: float) -> Tensor:
    if wish == "budget":
        if not isinstance(value, Integral) or value < 0:
            raise ValueError(f"budget must be a number of rows, but is {value!r}.")
    elif not 0 <= value <= 1:
        raise ValueError(f"{wish} must lie between 0 and 1, but is {value!r}.")
    if wish == "score":
        return by_score(report, (report.score > 0) & (report.score >= value))
    rows = by_score(report, report.score > 0)
    if wish == "budget":
        return rows[: int(value)].clone()
    found = report.score[rows].cumsum(0, dtype=torch.float64)
    if wish == "precision":
        sizes = torch.arange(1, len(rows) + 1, dtype=torch.float64)
        return rows[found >= value * _ROUNDING * sizes]
    found_before = found - report.score[rows]
    return rows if value == 1 else rows[found_before < value * _ROUNDING * report.expected_wrong]
