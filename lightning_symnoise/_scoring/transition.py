"""Noise that follows the classes: a label depends on the true class and on nothing else."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.candidates import Candidates
from lightning_symnoise._scoring.likelihood import maximise, softmax_

_DISCOUNT = 0.9
_UNSEEN_ERRORS = 0.5  # Jeffreys' prior: a class's few anchors cannot rule out its errors


class Transition:
    """The transition matrix as the anchors show it, in memory that grows with the rows alone.

    Each entry is shrunk towards symmetric noise by one imagined error, but keeps all but
    `_DISCOUNT` of its own count: a rare class can lose far more of its rows than the others do.
    """

    def __init__(self, true: Tensor, labels: Tensor, shares: Tensor) -> None:
        wrong, size, present = true != labels, len(shares), int((shares > 0).sum())
        self._size, self._rows = size, true.bincount(minlength=size).float()
        self._rate = (float(wrong.sum()) + 0.5) / (len(true) + 1)
        self._even = self._rate / max(present - 1, 1)
        self._unseen = _UNSEEN_ERRORS / max(present - 1, 1)
        self._kept = true[~wrong].bincount(minlength=size).float()
        # The last key is above every pair, so that a search always lands on an entry.
        keys = torch.cat([true[wrong] * size + labels[wrong], torch.tensor([size**2])])
        self._keys, self._counts = keys.unique(return_counts=True)

    def __call__(self, true: Tensor, labels: Tensor) -> Tensor:
        """The chance of each label, given a true class; -1 is any other class."""
        if self._size * (self._size + 1) >= true.numel():
            return self._entries(true, labels)
        table = self._entries(torch.arange(-1, self._size)[:, None], torch.arange(self._size))
        return table.take((true + 1) * self._size + labels)

    def _entries(self, true: Tensor, labels: Tensor) -> Tensor:
        keys = (true * self._size + labels).contiguous()
        places = torch.searchsorted(self._keys, keys)
        counts = self._counts[places] * (self._keys[places] == keys)
        counts = torch.where(true == labels, self._kept[true], counts)
        usual = torch.where(true == labels, 1 - self._rate, self._even)
        imagined = torch.where(true == labels, 2.0, 1 / self._even)
        shrunk = (counts + imagined * usual) / (self._rows[true] + imagined)
        seen = (counts - _DISCOUNT).clamp(min=self._unseen) / (self._rows[true] + 2)
        return torch.where(true < 0, self._even, shrunk.maximum(seen))


class ByClass(NamedTuple):
    """The true class is drawn from the logits, and the label from the transition matrix."""

    weights: Tensor
    biases: Tensor

    @staticmethod
    def fit(sample: Candidates, transition: Transition, start: Tensor, shares: Tensor) -> "ByClass":
        """A network that has learnt the noise too gets larger weights here, which undo that."""
        given, size = transition(sample.classes, sample.classes[0]).numpy(), len(shares)
        places, even = sample.classes.numpy() + 1, ((shares > 0) / (shares > 0).sum()).numpy()
        log_widths = sample.log_widths.numpy()

        def of_the_rest(biases: np.ndarray) -> np.ndarray:
            # The label is always listed, so a lower bias for the unlisted would give it away.
            return np.log(even @ np.exp(biases))

        def likelihood(
            logits: np.ndarray, biases: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            logits += np.append(rest := of_the_rest(biases), biases).take(places)
            logits += log_widths
            true = softmax_(logits)
            pull = true * given
            pull /= (total := pull.sum(0))
            pull -= true
            slopes = np.bincount(places.ravel(), pull.ravel(), size + 1)
            return np.log(total), pull, slopes[1:] + slopes[0] * even * np.exp(biases - rest)

        weights, biases, _ = maximise(sample, likelihood, start, np.zeros(size), np.full(size, 0.5))
        return ByClass(weights, torch.from_numpy(np.append(biases, of_the_rest(biases.numpy()))))
