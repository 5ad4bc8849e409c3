"""Two Gaussians over the rows' losses."""

import warnings

import torch
from torch import Tensor


def low_posterior(losses: Tensor) -> Tensor:
    """Each loss's chance of coming from the Gaussian with the lower mean, as DivideMix fits it."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    if len(losses) < 2 or not losses.isfinite().all() or not losses.max() > losses.min():
        return torch.ones_like(losses)
    values = ((losses - losses.min()) / (losses.max() - losses.min())).cpu().double()[:, None]
    mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        chances = mixture.fit(values.numpy()).predict_proba(values.numpy())
    return torch.from_numpy(chances[:, mixture.means_.argmin()]).to(losses)
