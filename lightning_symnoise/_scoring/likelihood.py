"""Fit the models' weights, and a noise model's own parameters, to the given labels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.candidates import Candidates

# From weights and parameters to each row's log likelihood, and the slopes of their sum in the
# logits and in the parameters.
Likelihood = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]

_WEIGHT_VARIANCE = 2.0
_MOST_WEIGHT = 30.0
_OPTIONS = {"maxiter": 40, "ftol": 1e-7}


def even_weights(sample: Candidates) -> Tensor:
    """The models' geometric mean, with no correction for the classes' sizes."""
    models = len(sample.logs) - 1
    return torch.tensor([1 / models] * models + [0.0])


def maximise(
    sample: Candidates,
    likelihood: Likelihood,
    start: Tensor,
    means: np.ndarray,
    variances: np.ndarray,
) -> tuple[Tensor, Tensor, float]:
    """The likeliest weights and parameters under normal priors, and their log posterior."""
    from scipy.optimize import minimize

    count, _, rows = sample.logs.shape
    centre = np.append(even_weights(sample).numpy(), means)
    spread = np.append(np.full(count, _WEIGHT_VARIANCE), variances)

    # L-BFGS starts with a step of length 1, which should move the logits by about as much.
    listed = sample.classes >= 0
    contrasts = (sample.logs - sample.logs[:, :1])[:, listed].square().mean(1).sqrt()
    scale = np.append(1 / contrasts.clamp(min=1).double().numpy(), np.ones(len(means)))

    def split(free: np.ndarray) -> tuple[Tensor, Tensor]:
        values = torch.from_numpy(free).float()
        return values[:count], values[count:]

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        logs, by_logit, by_parameter = likelihood(*split(free := scaled * scale))
        slopes = torch.cat([sample.logs.flatten(1) @ by_logit.flatten(), by_parameter.float()])
        value = float(logs.sum(dtype=torch.float64)) - np.sum((free - centre) ** 2 / spread) / 2
        return -value / rows, ((free - centre) / spread - slopes.numpy()) * scale / rows

    # No model counts against its own prediction.
    limits = [(0.0, _MOST_WEIGHT)] * (count - 1) + [(-1.0, 1.0)] + [(-12.0, 12.0)] * len(means)
    bounds, first = np.array(limits) / scale[:, None], np.append(start.numpy(), means) / scale
    best = minimize(loss, first, jac=True, bounds=bounds, options=_OPTIONS)
    return *split(best.x * scale), -float(best.fun) * rows
