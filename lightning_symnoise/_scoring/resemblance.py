"""Noise that follows the sample: a careless label goes to the classes that the row resembles."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.candidates import Candidates
from lightning_symnoise._scoring.likelihood import even_weights, maximise, softmax_

# Nearer to 1, a careless label could not be told from a hard sample's right one.
_MOST_RESEMBLANCE = 0.5
# Weak priors on the logits of the careless share, and of the resemblance within its limit.
_MEANS, _VARIANCES = np.array([-2.5, -1.0]), np.array([4.0, 2.0])


class ByResemblance(NamedTuple):
    """A share of the labels is drawn from ``softmax(resemblance * logits)``; the rest are true.

    A resemblance of 0 is symmetric noise. ``skill`` is the log likelihood ratio to guessing by the
    classes' sizes.
    """

    weights: Tensor
    careless: float
    resemblance: float
    skill: float

    @staticmethod
    def fit(sample: Candidates) -> "ByResemblance":
        log_widths = sample.log_widths.numpy()

        def likelihood(
            logits: np.ndarray, free: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            careless, level = (1 / (1 + np.exp(-free))).tolist()
            resemblance = _MOST_RESEMBLANCE * level
            true, drawn = softmax_(logits + log_widths), softmax_(resemblance * logits + log_widths)
            total = (1 - careless) * true[0] + careless * drawn[0] + 1e-30
            blame = careless * drawn[0] / total
            by_resemblance = blame @ (logits[0] - np.einsum("cn,cn->n", drawn, logits))
            true *= blame - 1
            drawn *= resemblance * blame
            pull = np.subtract(true, drawn, out=true)
            pull[0] += 1 - blame + resemblance * blame
            slopes = [(blame - careless).sum(), by_resemblance * resemblance * (1 - level)]
            return np.log(total), pull, np.array(slopes)

        weights, free, value = maximise(
            sample, likelihood, even_weights(sample), _MEANS, _VARIANCES
        )
        careless, level = free.sigmoid().tolist()
        guessing = float(sample.logs[-1, 0].sum(dtype=torch.float64))
        return ByResemblance(weights, careless, _MOST_RESEMBLANCE * level, value - guessing)

    def log_odds(self, logits: Tensor, log_widths: Tensor) -> Tensor:
        """``[n]`` that the label is wrong."""
        drawn = (self.resemblance * logits + log_widths).log_softmax(0)[0] + np.log(self.careless)
        others = (logits + log_widths)[1:].logsumexp(0)
        return drawn + others - logits[0] - (drawn.exp() + 1 - self.careless).log()
