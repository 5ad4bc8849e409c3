"""Ridge regression on the head's input, in which no row's own target shapes its prediction."""

import torch
from torch import Tensor

_MOST_COMPONENTS = 128
_PENALTIES = torch.logspace(-5, 2, 15, dtype=torch.float64)


def components(features: Tensor | None, rows: Tensor) -> Tensor:
    """``[rows, d]`` principal components, the first of variance 1. Unknown rows lie at the mean."""
    if features is None:
        return torch.zeros(len(rows), 0, dtype=torch.float64)
    values = features[rows].double().nan_to_num(torch.nan, torch.nan, torch.nan)
    values = (values - values.nanmean(0)).nan_to_num()
    variances, axes = torch.linalg.eigh(values.T @ values / len(values))
    kept = (variances > 1e-7 * variances[-1]).nonzero()[-_MOST_COMPONENTS:, 0].flip(0)
    return values @ axes[:, kept] / variances[-1].sqrt()


def leave_one_out(
    basis: Tensor, target: Tensor, weights: Tensor, penalties: Tensor = _PENALTIES
) -> Tensor:
    """Each row's prediction from the others, at the penalty under which those fit best."""
    weights = weights / weights.sum()
    basis, mean = basis - weights @ basis, weights @ target
    variances, axes = torch.linalg.eigh(basis.T @ (basis * weights[:, None]))
    basis, gains = basis @ axes, 1 / (variances[:, None] + penalties)
    fitted = mean + basis @ (gains * (weights * (target - mean) @ basis)[:, None])
    leverage = weights[:, None] * (1 + basis.square() @ gains)
    misses = (target[:, None] - fitted) / (1 - leverage).clamp(min=1e-9)
    return target - misses[:, (weights @ misses.square()).argmin()]
