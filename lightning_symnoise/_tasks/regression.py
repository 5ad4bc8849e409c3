"""One or more numbers for each sample, judged by how far they lie from what was predicted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal, StudentT

from lightning_symnoise._tasks.base import (
    Evidence,
    Observed,
    Task,
    UnitScores,
    any_wrong,
    name_of,
    row_mean,
)
from lightning_symnoise._tasks.outliers import mixture_chance, robust_spread, stand_out
from lightning_symnoise._tasks.units import Units


class Regression(Task):
    """Outputs and targets are ``[B, D]``, on any two scales. A target of NaN is unknown."""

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
        units, learnt = evidence.units, False
        expected, chances = units.labels.clone(), torch.zeros(3, len(units.rows))
        for part in units.parts.unique().tolist():
            places = (units.parts == part).nonzero()[:, 0]
            one = units.take(places)
            residuals = one.labels - (guess := _expected(one))
            if not residuals.abs().mean() < (one.labels - one.labels.median()).abs().mean():
                continue
            spread, broad = robust_spread(residuals), Normal(one.labels.mean(), one.labels.std())
            for end, freedom in enumerate((3.0, 6.0, 100.0)):
                inlier = StudentT(freedom, 0, spread).log_prob(residuals)
                chances[end, places] = mixture_chance(inlier, broad.log_prob(one.labels))
            expected[places], learnt = guess, True
        low, rows, high = (any_wrong(one, units.rows, evidence.size) for one in chances)
        ends = row_mean(low, units.rows), row_mean(high, units.rows)
        share = torch.zeros_like(expected)
        return UnitScores(
            units.labels, expected, chances[1], share, rows, ends if learnt else (0.0, 1.0), learnt
        )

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
    """The predictions on the labels' scale, which a step may have changed."""
    x, y = units.values.double(), units.labels.double()
    weights = torch.ones_like(x)
    for _ in range(5):
        x_mean, y_mean = (weights @ one / weights.sum() for one in (x, y))
        slope = weights @ ((x - x_mean) * (y - y_mean)) / (weights @ (x - x_mean) ** 2 + 1e-300)
        fitted = y_mean + slope * (x - x_mean)
        weights = 1 / (1 + ((y - fitted) / (2 * robust_spread(y - fitted))) ** 2)
    return fitted.float()
