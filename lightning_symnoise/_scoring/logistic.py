"""Bayesian logistic regression for a handful of features."""

from math import lgamma
from typing import NamedTuple

import numpy as np

_DRAWS = 2_000
_FREEDOM = 12


class Posterior(NamedTuple):
    """Coefficients ``draws`` ``[S, D]``, their ``weights`` ``[S]``, and the log ``evidence``.

    The evidence leaves out a constant that depends on the data alone.
    """

    draws: np.ndarray
    weights: np.ndarray
    evidence: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.draws


def sigmoid(odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-odds.clip(-700)))


def logit(chance: np.ndarray) -> np.ndarray:
    return np.log(chance) - np.log1p(-chance)


def mode(
    centre: np.ndarray, features: np.ndarray, hits: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest ``w``, and the curvature there, when ``w`` is standard normal beforehand.

    Each of G groups had ``hits`` in ``trials``, at the log-odds ``centre + features @ w``.
    """
    best = np.zeros(features.shape[1])
    lengths = 0.5 ** np.arange(30)[:, None]
    for _ in range(100):
        chances = sigmoid(centre + features @ best)
        curvature = np.eye(len(best)) + features.T * (trials * chances * (1 - chances)) @ features
        step = np.linalg.solve(curvature, features.T @ (hits - trials * chances) - best)
        if np.abs(step).max() < 1e-6:
            break
        # A whole Newton step overshoots when the centre is far from the data.
        tries = best + lengths * step
        best = tries[_log_density(tries, centre + tries @ features.T, hits, trials).argmax()]
    return best, curvature


def posterior(
    centre: np.ndarray,
    features: np.ndarray,
    hits: np.ndarray,
    trials: np.ndarray,
    generator: np.random.Generator,
) -> Posterior:
    """The model of `mode`, by importance sampling.

    A normal curve around the mode would not do: with few hits, the posterior is lopsided.
    """
    best, curvature = mode(centre, features, hits, trials)
    root, size = np.linalg.cholesky(curvature), len(best)
    half = generator.standard_normal((_DRAWS // 2, size))
    half /= np.sqrt(generator.chisquare(_FREEDOM, (len(half), 1)) / _FREEDOM)
    offsets = np.concatenate([half, -half])
    draws = best + offsets @ np.linalg.inv(root)
    odds = centre + draws @ features.T
    proposal = -(_FREEDOM + size) / 2 * np.log1p((offsets**2).sum(1) / _FREEDOM)
    proposal += np.log(root.diagonal()).sum()
    proposal += lgamma((_FREEDOM + size) / 2) - size / 2 * np.log(_FREEDOM / 2)
    ratios = _log_density(draws, odds, hits, trials) - proposal
    evidence = np.logaddexp.reduce(ratios)
    return Posterior(draws, np.exp(ratios - evidence), evidence)


def _log_density(
    draws: np.ndarray, odds: np.ndarray, hits: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    softplus = odds.clip(0) + np.log1p(np.exp(-np.abs(odds)))
    return odds @ hits - softplus @ trials - (draws**2).sum(1) / 2
