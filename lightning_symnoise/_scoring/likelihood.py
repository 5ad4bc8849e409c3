"""Fit the models' weights, and a noise model's own parameters, to the given labels.

This is in NumPy, whose calls cost a fifth of torch's: on a few thousand rows, that is most of it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.candidates import Candidates

# From ``[C, n]`` logits and parameters to each row's log likelihood, and the slopes of their sum in
# the logits and in the parameters.
Likelihood = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_WEIGHT_VARIANCE = 2.0
_MOST_WEIGHT = 30.0
_OPTIONS = {"maxiter": 40, "ftol": 1e-7}


def even_weights(sample: Candidates) -> Tensor:
    """The models' geometric mean, with no correction for the classes' sizes."""
    models = len(sample.logs) - 1
    return torch.tensor([1 / models] * models + [0.0])


def softmax_(logits: np.ndarray) -> np.ndarray:
    """Along the first axis, in place."""
    logits -= logits.max(0)
    np.exp(logits, out=logits)
    logits /= logits.sum(0)
    return logits


@np.errstate(all="ignore")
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
    logs, listed = sample.logs.numpy(), (sample.classes >= 0).float().numpy()
    squares = np.square(logs - logs[:, :1]).reshape(count, -1) @ listed.ravel() / listed.sum()
    scale = np.append(1 / np.sqrt(squares).clip(min=1), np.ones(len(means)))
    logs = logs.reshape(count, -1)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        values = (free := scaled * scale).astype(np.float32)
        logits = (values[:count] @ logs).reshape(-1, rows)
        by_row, by_logit, by_parameter = likelihood(logits, values[count:])
        slopes, pull = np.append(logs @ by_logit.ravel(), by_parameter), (free - centre) / spread
        value = by_row.sum(dtype=np.float64) - pull @ (free - centre) / 2
        return -value / rows, (pull - slopes) * scale / rows

    # No model counts against its own prediction.
    limits = [(0.0, _MOST_WEIGHT)] * (count - 1) + [(-1.0, 1.0)] + [(-12.0, 12.0)] * len(means)
    bounds, first = np.array(limits) / scale[:, None], np.append(start.numpy(), means) / scale
    best = minimize(loss, first, jac=True, bounds=bounds, options=_OPTIONS)
    values = torch.from_numpy(best.x * scale).float()
    return values[:count], values[count:], -float(best.fun) * rows
