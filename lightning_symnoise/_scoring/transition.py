"""Noise that follows the classes: a label depends on the true class and on nothing else."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.candidates import Candidates
from lightning_symnoise._scoring.likelihood import maximise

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
        given, size = transition(sample.classes, sample.classes[0]), len(shares)
        places, even = (sample.classes % (size + 1)).flatten(), (shares > 0) / (shares > 0).sum()

        def padded(biases: Tensor) -> Tensor:
            # The label is always listed, so a lower bias for the unlisted would give it away.
            return torch.cat([biases, (even @ biases.exp()).log()[None]])

        def likelihood(weights: Tensor, biases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            true = (sample.logits(weights, padded(biases)) + sample.log_widths).softmax(0)
            total = (true * given).sum(0)
            pull = true * given / total - true
            slopes = places.bincount(pull.flatten(), size + 1)
            return total.log(), pull, slopes[:-1] + slopes[-1] * (biases + even.log()).softmax(0)

        weights, biases, _ = maximise(sample, likelihood, start, np.zeros(size), np.full(size, 0.5))
        return ByClass(weights, padded(biases))
