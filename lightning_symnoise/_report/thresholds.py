"""Where to cut the list, and what to expect of the rows above."""

from math import inf, nan
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import by_score, suspects
from lightning_symnoise._report.types import Cut

# Scores are float32, in which 0.7 is a little less than 0.7.
_ROUNDING = 1 - 1e-7


def cut(report: BaseReport, **wishes: float | None) -> Cut:
    given = {name: value for name, value in wishes.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"A cut follows one wish, but got {' and '.join(given)}.")
    rows = _top(report, cut_size(report, *given.popitem())) if given else suspects(report)
    wrong, total = float(report.score[rows].sum(dtype=torch.float64)), report.expected_wrong
    return Cut(
        rows=rows,
        threshold=float(report.score[rows[-1]]) if len(rows) else nan,
        precision=wrong / len(rows) if len(rows) else nan,
        recall=min(wrong / total, 1.0) if total else nan,
        expected_wrong=wrong,
    )


def cut_size(report: BaseReport, wish: str, value: float) -> int:
    """How many rows a wish takes. Sorting scores is far quicker than ranking rows."""
    if wish == "budget":
        if not isinstance(value, Integral) or value < 0:
            raise ValueError(f"budget must be a number of rows, but is {value!r}.")
    elif not 0 <= value <= 1:
        raise ValueError(f"{wish} must lie between 0 and 1, but is {value!r}.")
    scores = report.score[report.score > 0]
    if wish == "budget":
        return min(int(value), len(scores))
    if wish == "score":
        return int((scores >= value).sum())
    found = np.sort(scores.numpy())[::-1].cumsum(dtype=np.float64)
    least = float(value) * _ROUNDING
    if wish == "precision":
        return int((found >= least * np.arange(1, len(found) + 1)).sum())
    if value == 1 or not len(found):
        return len(found)
    return int(np.searchsorted(np.append(0, found), least * found[-1]))


def _top(report: BaseReport, size: int) -> Tensor:
    lowest = np.partition(report.score.numpy(), -size)[-size] if size else inf
    return by_score(report, report.score >= float(lowest))[:size]
