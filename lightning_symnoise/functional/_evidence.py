"""What some epochs make of each row, and counts by class that every verdict needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_symnoise.functional._ordering import stable_order
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import leading, row_chunks


@dataclass(frozen=True)
class Opinion:
    """What some epochs think of each row, on average. All are ``[N]``.

    Attributes:
        seen: Whether the row has a label and a prediction.
        rivals: The likeliest other class that some row has, or -1.
        margins: The mean margin of the label.
        losses: The mean loss of the label.
    """

    seen: Tensor
    rivals: Tensor
    margins: Tensor
    losses: Tensor

    @property
    def support(self) -> Tensor:
        """The margin, with the loss to part the rows that float16 has tied."""
        return self.margins - 0.01 * self.losses


def opinion(trajectory: Trajectory, start: int, stop: int) -> Opinion:
    """Average the epochs of a window. A row that they all missed is read from the nearest ones."""
    labels, epochs = trajectory.labels, trajectory.epochs
    present = class_sizes(labels, trajectory.num_classes) > 0
    result = _average(trajectory.between(start, stop), present)
    reach = 1
    while len(epochs) and (start > epochs[0] or stop <= epochs[-1]):
        missed = (~result.seen & (labels >= 0)).nonzero()[:, 0]
        if len(missed) == 0:
            break
        start, stop, reach = start - reach, stop + reach, 2 * reach
        wider = trajectory.between(start, stop)
        for chunk in row_chunks(len(missed), len(wider.epochs)):
            rows = missed[chunk]
            rest = _average(wider.rows(rows), present)
            result.seen[rows], result.rivals[rows] = rest.seen, rest.rivals
            result.margins[rows], result.losses[rows] = rest.margins, rest.losses
    return result


def class_sizes(labels: Tensor, num_classes: int) -> Tensor:
    """``[K]`` how many rows have each label. Blanks don't count."""
    return labels.long().clamp(min=-1).add_(1).bincount(minlength=num_classes + 1)[1:]


def lost_classes(labels: Tensor, doubted: Tensor, num_classes: int) -> Tensor:
    """``[K]`` the classes with most of their rows doubted, and far more than the rest have.

    Noise that strikes at random gives each class about as many wrong labels, which can outnumber
    a small class's own rows. Such a class is not lost while some of its rows stand.
    """
    sizes = class_sizes(labels, num_classes)
    counts = class_sizes(labels[doubted], num_classes)
    overall = counts.sum() / sizes.sum().clamp(min=1)
    lost = counts > (overall + 0.3).clamp(0.6, 0.9) * sizes
    rest = counts[~lost & (sizes > 0)]
    if len(rest) < 3:
        return lost
    usual = (counts > 0.7 * rest.median()) & (counts < 1.3 * rest.median())
    return lost & ~(usual & (sizes - counts >= (0.05 * sizes).clamp(min=10)))


def _average(trajectory: Trajectory, present: Tensor) -> Opinion:
    rows, epochs = len(trajectory.labels), len(trajectory.epochs)
    visits, margins, losses = torch.zeros(3, rows)
    rivals = torch.full((rows,), -1)
    for chunk in row_chunks(rows if epochs else 0, 2 * epochs):
        part = trajectory.rows(chunk)
        seen, margin, loss = part.readings()
        visits[chunk], margins[chunk], losses[chunk] = seen.sum(0), margin.sum(0), loss.sum(0)
        chances = margin.add_(loss).neg_().clamp_(-30, 0).exp_().mul_(seen)
        candidates = part.rivals.long()
        if not present.all():
            chances *= present[candidates]
        rivals[chunk] = leading(candidates.T, chances.T, trajectory.num_classes, 1).classes[:, 0]
    return Opinion(visits > 0, rivals, margins / visits.clamp(min=1), losses / visits.clamp(min=1))


def surest(predicted: Tensor, sureness: Tensor, share: float) -> Tensor:
    """``[N]`` whether a row is among the surest ``share`` of its predicted class."""
    return rank_within(predicted, -sureness) < share * predicted.bincount()[predicted]


def rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each value's place in its group, from 0 for the smallest."""
    order = stable_order(values)
    order = order.index_select(0, stable_order(groups.index_select(0, order)))
    sizes = groups.index_select(0, order).unique_consecutive(return_counts=True)[1]
    places = torch.arange(len(groups), device=groups.device)
    places -= (sizes.cumsum(0) - sizes).repeat_interleave(sizes, output_size=len(groups))
    return torch.empty_like(places).index_copy_(0, order, places)
