"""Lay out held-out predictions, a few leading classes a row, for the noise model."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._hst import Belief
from lightning_symnoise.functional._noise_model import Sheet

MOST_NAMED = 128  # with more classes, pairs are not told apart, and no [n, K] array is built
_TINY = 1e-20


class HeldOut(NamedTuple):
    """One model's leading classes for rows that it never saw, and its chance of each label."""

    belief: Belief
    own: Tensor


class Layout:
    """Turns rows into sheets. Classes that no row has are left out."""

    def __init__(
        self, views: Sequence[HeldOut], mean: Belief, labels: Tensor, doubtful: Tensor
    ) -> None:
        self._views, self._mean, self._labels, self._doubtful = views, mean, labels, doubtful
        self._present = labels[labels >= 0].bincount(minlength=len(doubtful)) > 0
        self._classes = self._present.nonzero()[:, 0]
        self.num_classes = len(self._classes)
        self._named = self.num_classes <= MOST_NAMED
        self.width = self.num_classes if self._named else mean.classes.shape[1] + 2

    def sheet(self, rows: Tensor) -> tuple[Sheet, Tensor]:
        """The sheet of some labelled rows, and ``[n, C]`` each column's class; -1 for several."""
        labels, widths = self._labels[rows], None
        if self._named:
            classes = self._classes.expand(len(rows), -1)
            columns = torch.searchsorted(self._classes, labels)
            doubtful = self._doubtful[None, self._classes]
        else:
            listed = self._mean.classes[rows]
            listed = listed.masked_fill((listed == labels[:, None]) | ~self._present[listed], -1)
            classes = torch.cat([labels[:, None], listed, torch.full_like(listed[:, :1], -1)], 1)
            widths = (classes >= 0).float()
            widths[:, -1] = self.num_classes - widths.sum(1)
            columns, doubtful = torch.zeros_like(labels), self._doubtful[classes] | (classes < 0)
        logs = torch.stack([self._logs(view, rows, classes) for view in self._views])
        if widths is not None:
            logs.masked_fill_(widths == 0, torch.tensor(_TINY).log())
        return Sheet(
            logs.scatter_(2, *self._own(rows, columns)), columns, doubtful, widths
        ), classes

    def _own(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        own = torch.stack([view.own[rows] for view in self._views]).float().clamp(min=_TINY)
        return columns[None, :, None].expand(len(own), -1, 1), own.log()[..., None]

    def _logs(self, view: HeldOut, rows: Tensor, classes: Tensor) -> Tensor:
        listed, chances = view.belief.classes[rows].long(), view.belief.probabilities[rows].float()
        least = chances.masked_fill(listed < 0, 1).amin(1, keepdim=True)
        others = (len(self._present) - (listed >= 0).sum(1, keepdim=True)).clamp(min=1)
        # What is left may have been rounded away.
        rest = ((1 - chances.sum(1, keepdim=True)) / others).clamp(1e-3 * least, least)
        ordered, order = listed.sort(1)
        places = torch.searchsorted(ordered, classes.contiguous()).clamp(max=listed.shape[1] - 1)
        found = (ordered.gather(1, places) == classes) & (classes >= 0)
        values = torch.where(found, chances.gather(1, order.gather(1, places)), rest)
        return values.clamp(min=_TINY).log()
