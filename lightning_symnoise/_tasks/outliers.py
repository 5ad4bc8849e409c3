"""Which values stand out from the bulk of their kind, by a mixture of two densities."""

import torch
from torch import Tensor

_STEPS = 50


def mixture_chance(inlier: Tensor, outlier: Tensor) -> Tensor:
    """From each value's log density under both, its chance of the second. EM finds the weight."""
    odds, rate = (outlier - inlier).double(), torch.tensor(0.1, dtype=torch.float64)
    for _ in range(_STEPS):
        rate = ((odds + rate.logit()).sigmoid().sum() + 0.5) / (len(odds) + 2)
    return (odds + rate.logit()).sigmoid().float()


def robust_spread(values: Tensor) -> float:
    """The standard deviation of a normal curve with the same median absolute deviation."""
    deviations = (values - values.median()).abs()
    return max(1.4826 * float(deviations.median()), 0.1 * float(deviations.mean()), 1e-12)


def stand_out(misfit: Tensor, learnt: float) -> float:
    """A merit: most while the bulk is fitted and the rest is not yet memorised."""
    typical = max(float(misfit.median()), 0.01 * float(misfit.mean()), 1e-12)
    return max(learnt, 0.01) * float(misfit.mean()) / typical
