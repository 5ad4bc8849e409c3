"""Which values stand out from the bulk of their kind, by a mixture of two densities."""

from math import lgamma, log, pi

import torch
from torch import Tensor

_RATES = torch.linspace(-14, 6, 161, dtype=torch.float64).sigmoid()
_FALL = 1.92  # of the log likelihood at the ends of its 95% interval
_MOST_VALUES = 20_000
_Z = 1.645


def student(residuals: Tensor, spread: Tensor | float, freedom: float) -> Tensor:
    """The log density of Student's t."""
    peak = lgamma((freedom + 1) / 2) - lgamma(freedom / 2) - log(freedom * pi) / 2
    tail = ((residuals / spread).square() / freedom).log1p()
    return peak - (freedom + 1) / 2 * tail - torch.as_tensor(spread, dtype=tail.dtype).log()


def mixture_chances(odds: Tensor, most: float = 0.5) -> Tensor:
    """``[3, N]`` the chance of being an outlier at a low, the mean and a high rate.

    ``odds`` are the log ratios of the outliers' density to the bulk's, and ``most`` bounds the
    rate. The first row counts only the values that stand out, and none that might hide in the bulk.
    """
    odds, rates = odds.double().clamp(-50, 50), _RATES[most >= _RATES]
    step = 1 + len(odds) // _MOST_VALUES
    fits = (rates[:, None] * odds.sort().values[step // 2 :: step].expm1()).log1p().sum(1) * step
    likely = rates[fits >= fits.max() - _FALL]
    mean = (fits + (rates * (1 - rates)).log() / 2).softmax(0) @ rates  # under Jeffreys' prior
    ends = torch.stack([likely[0] * (fits.max() > _FALL), mean, likely[-1]])
    chances = (odds + ends.logit()[:, None]).sigmoid().float()
    chances[0] *= chances[0] > 0.5
    return chances


def rate_range(low: Tensor, chance: Tensor, high: Tensor) -> tuple[float, float]:
    """From the rows' chances under the least, the likeliest and the most noise."""
    ends = []
    for one, sign in ((low.minimum(chance), -1), (high.maximum(chance), 1)):
        spread = float((one * (1 - one)).sum(dtype=torch.float64)) ** 0.5
        ends.append((float(one.sum(dtype=torch.float64)) + sign * (_Z * spread + 0.5)) / len(one))
    return max(ends[0], 0.0), min(ends[1], 1.0)


def robust_spread(values: Tensor) -> float:
    """The standard deviation of a normal curve with the same median absolute deviation."""
    deviations = (values - values.median()).abs()
    if not deviations.median() > 0:  # most values are the same
        return max(float(deviations.mean()), 1e-12)
    return 1.4826 * float(deviations.median())


def stand_out(misfit: Tensor, learnt: float) -> float:
    """A merit: most while the bulk is fitted and the rest is not yet memorised."""
    typical = max(float(misfit.median()), 0.01 * float(misfit.mean()), 1e-12)
    return max(learnt, 0.01) * float(misfit.mean()) / typical
