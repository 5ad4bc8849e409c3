"""Two normal curves fitted to the margins, whose separation does not depend on their scale."""

from typing import NamedTuple

import torch
from torch import Tensor

_STEPS = 10  # from a split at 0; curves that have not parted by then only drift


class Mixture(NamedTuple):
    """``slope * margin + intercept`` are the log odds of the lower curve.

    ``centre`` is that curve's mean in standard deviations, far below 0 where errors stand apart.
    """

    slope: float
    intercept: float
    centre: float

    @staticmethod
    def fit(margins: Tensor) -> "Mixture":
        """By EM with one variance, and one imagined row on either side of 0."""
        scale = max(float(margins.abs().mean()), 1e-6)
        x, rows = margins.double() / scale, len(margins)
        lower = (x < 0).double()
        for _ in range(_STEPS):
            count = lower.sum()
            low, high = (lower @ x - 0.5) / (count + 1), ((1 - lower) @ x + 1) / (rows - count + 1)
            variance = (lower @ (x - low) ** 2 + (1 - lower) @ (x - high) ** 2 + 0.2) / (rows + 1)
            slope = (low - high) / variance
            intercept = torch.logit((count + 0.5) / (rows + 1)) - slope * (low + high) / 2
            lower = (slope * x + intercept).sigmoid()
        return Mixture(float(slope) / scale, float(intercept), float(low / variance.sqrt()))
