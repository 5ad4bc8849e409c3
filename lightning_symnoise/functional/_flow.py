"""Which classes the plain errors pass between, in memory that grows with the rows alone."""

import math

import torch
from torch import Tensor


class Flow:
    """The labels that the surest rows of each predicted class carry.

    Args:
        sources: The predicted class of each plain error.
        labels: Its label.
        sizes: ``[K]`` how many sure rows each predicted class has.
        targets: How many classes a wrong label could name.
    """

    def __init__(self, sources: Tensor, labels: Tensor, sizes: Tensor, targets: int) -> None:
        self._sources, self._labels, self._sizes = sources, labels, sizes
        self._targets = max(targets, 1)
        self._even = (len(sources) + 1) / max(int(sizes.sum()), 1) / self._targets
        keys, pairs = sources * len(sizes) + labels, len(sizes) ** 2
        self._keys: Tensor | None = None
        if pairs <= 4 * sizes.sum():  # a table is far quicker to read than a list is to search
            self._counts = keys.bincount(minlength=pairs).int()
        else:  # the last key is above every pair, so that a search always lands on an entry
            keys = torch.cat([keys, torch.tensor([pairs])])
            self._keys, self._counts = keys.unique(return_counts=True)

    def shift(self, labels: Tensor, rivals: Tensor) -> Tensor:
        """How far one-way noise has moved each label's margin against its rival.

        A net rate of flow moves the boundary that a network learns by log((1 + net) / (1 - net)).
        """
        net = self._rate(rivals, labels) - self._rate(labels, rivals)
        return 2 * net.clamp(-0.6, 0.6).atanh()

    def prior(self, labels: Tensor, rivals: Tensor) -> Tensor:
        """The log of how often each rival gets that label, against a typical plain error's pair."""
        typical = _mean(self._excess(self._sources, self._labels, 1))
        return self._excess(rivals, labels, 1) - typical

    @property
    def bunching(self) -> float:
        """From 0, if plain errors are spread evenly over the pairs of classes, to about 1."""
        return _mean(self._excess(self._sources, self._labels, 0)) / math.log(self._targets + 1)

    def _excess(self, sources: Tensor, labels: Tensor, imagined: int) -> Tensor:
        even = (self._sizes * self._even).index_select(0, sources)
        return ((self._count(sources, labels) + imagined) / (even + 1)).log()

    def _rate(self, sources: Tensor, labels: Tensor) -> Tensor:
        # Ten imagined right labels keep a small class from showing a flow by chance.
        return self._count(sources, labels) / (self._sizes + 10).float().index_select(0, sources)

    def _count(self, sources: Tensor, labels: Tensor) -> Tensor:
        keys = sources * len(self._sizes) + labels
        if self._keys is None:
            return self._counts.index_select(0, keys)
        places = torch.searchsorted(self._keys, keys)
        return self._counts[places] * (self._keys[places] == keys)


def _mean(values: Tensor) -> float:
    return float(values.sum()) / max(len(values), 1)
