"""The transition matrix as the most confident predictions show it, for a noise-aware loss."""

from typing import NamedTuple

from torch import Tensor

from lightning_symnoise._maths import most_confident


class Anchors(NamedTuple):
    """The rows that the models are most confident of, and the class that they predict there."""

    rows: Tensor
    classes: Tensor

    @staticmethod
    def among(classes: Tensor, top: Tensor, share: float) -> "Anchors":
        """From ``[n, M]`` leading classes and how strongly each is predicted."""
        rows = most_confident(classes[:, 0], top[:, 0] - top[:, 1], share).nonzero()[:, 0]
        return Anchors(rows, classes[rows, 0])

    def rate(self, labels: Tensor) -> float:
        """The share of them that carry another label."""
        return float((labels[self.rows] != self.classes).float().mean())

    def odds(self, labels: Tensor, num_classes: int) -> Tensor:
        """``[K, K]`` each label's odds against the true class, shrunk towards their mean."""
        cells = self.classes * num_classes + labels[self.rows]
        counts = cells.bincount(minlength=num_classes**2).view(num_classes, -1).float()
        imagined = 2 * num_classes
        odds = counts + imagined * even_odds(self.rate(labels), num_classes)
        return (odds / (counts.diagonal()[:, None] + imagined)).fill_diagonal_(1)


def even_odds(rate: float, num_classes: int) -> float:
    """The odds of each wrong label under symmetric noise."""
    rate = min(max(rate, 1e-3), 0.9)
    return rate / (1 - rate) / (num_classes - 1)
