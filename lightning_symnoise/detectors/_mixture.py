"""Two Gaussians over the rows' losses."""

import torch
from torch import Tensor

_EXTRA_VARIANCE, _TOLERANCE, _ITERATIONS = 5e-4, 1e-2, 10  # DivideMix's


def low_posterior(losses: Tensor) -> Tensor:
    """Each loss's chance of coming from the Gaussian with the lower mean."""
    if len(losses) < 2 or not losses.max() > losses.min():
        return torch.ones_like(losses)
    values = ((losses - losses.min()) / (losses.max() - losses.min()))[:, None]
    high = values > values.mean()
    for _ in range(20):  # k-means gives the start
        high = values > (values[high].mean() + values[~high].mean()) / 2
    joint, means = _fit(values, torch.cat([~high, high], 1).to(values))
    before = -torch.inf
    for _ in range(_ITERATIONS):
        likelihood = float(joint.logsumexp(1).mean())
        joint, means = _fit(values, joint.softmax(1))
        if abs(likelihood - before) < _TOLERANCE:
            break
        before = likelihood
    return joint.softmax(1)[:, means.argmin()]


def _fit(values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """``[N, 2]`` log joint densities, but for a constant, and the two means."""
    sizes = shares.sum(0) + 1e-10
    means = (shares * values).sum(0) / sizes
    squares = (values - means) ** 2
    variances = (shares * squares).sum(0) / sizes + _EXTRA_VARIANCE
    return sizes.log() - (variances.log() + squares / variances) / 2, means
