"""One or more numbers for each sample, judged by how far they lie from what was predicted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._tasks.base import Evidence, Observed, Task, UnitScores, any_wrong, name_of
from lightning_symnoise._tasks.outliers import rate_range, robust_spread, stand_out
from lightning_symnoise._tasks.residuals import judge
from lightning_symnoise._tasks.ridge import components
from lightning_symnoise._tasks.units import Units

_FEWEST_ROWS = 10
_REPEATED = (
    "The target {} is far commoner than any other. It may be a default, so the top of the range "
    "counts all its rows, and those that the inputs do not explain are flagged. None is dropped "
    "for that. If it is a true value, disregard them."
)


class Regression(Task):
    """Outputs and targets are ``[B, D]``, on scales that rise together. NaN is unknown."""

    name, droppable = "regression", True

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        parts, none = torch.arange(self.width, device=output.device), output.new_zeros(())
        labels, values = (one.to(torch.float32, copy=True) for one in (target, output))
        return Observed(labels.isfinite(), parts, labels, values, none, none)

    def merit(self, units: Units, size: int) -> float:
        merits = []
        for part in units.parts.unique().tolist():
            one = units.take(units.parts == part)
            misfit = (one.labels - _expected(one)).abs()
            guessing = (one.labels - one.labels.median()).abs().mean().clamp(min=1e-30)
            merits.append(stand_out(misfit, 1 - float(misfit.mean() / guessing)))
        return float(np.mean(merits))

    def score(self, evidence: Evidence) -> UnitScores:
        units, learnt, repeated = evidence.units, False, []
        expected, chances = units.labels.clone(), torch.zeros(3, len(units.rows))
        rows, places = units.rows.long().unique_consecutive(return_inverse=True)
        basis = components(evidence.features, rows)
        for part in units.parts.unique().tolist():
            chosen = units.parts == part
            labels = units.labels[chosen]
            if len(labels) < _FEWEST_ROWS or labels.min() == labels.max():
                continue
            found = judge(units.values[chosen], labels, basis[places[chosen]])
            if found.learnt:
                expected[chosen], chances[:, chosen], learnt = found.expected, found.chances, True
                repeated += [] if found.doubtful is None else [f"{found.doubtful:g}"]
        low, chance, high = (any_wrong(one, units.rows, evidence.size) for one in chances)
        ends = rate_range(low[rows], chance[rows], high[rows]) if learnt else (0.0, 1.0)
        notes = {"repeated_value": _REPEATED.format(repeated[0])} if repeated else {}
        share = torch.zeros_like(expected)
        return UnitScores(units.labels, expected, chances[1], share, chance, ends, learnt, notes)

    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        output = f"{name_of(part, names)}: " * (self.width > 1)
        return f"{output}{label:.4g} -> {suggested:.4g}"

    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        values = np.array(answer.tolist() if hasattr(answer, "tolist") else answer, float).ravel()
        if len(values) != self.width:
            raise ValueError(f"it has {len(values)} numbers for {self.width} outputs")
        return {part: float(values[part]) for part in given if np.isfinite(values[part])}


def _expected(units: Units) -> Tensor:
    """The predictions on the labels' scale, by a straight line: enough to compare passes."""
    x, y = units.values.double(), units.labels.double()
    weights = torch.ones_like(x)
    for _ in range(5):
        x_mean, y_mean = (weights @ one / weights.sum() for one in (x, y))
        slope = weights @ ((x - x_mean) * (y - y_mean)) / (weights @ (x - x_mean) ** 2 + 1e-300)
        fitted = y_mean + slope * (x - x_mean)
        weights = 1 / (1 + ((y - fitted) / (2 * robust_spread(y - fitted))) ** 2)
    return fitted.float()
