"""Each row's likeliest classes, so that no array grows with the number of classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths.chunks import row_chunks

Listed = tuple[Tensor, Tensor]  # [N, M] leading classes, and their probabilities
_VECTOR, _GROUP = 16, 12


class TopK(NamedTuple):
    """Each row's likeliest classes ``[N, M]`` and their probabilities, highest first.

    An empty place holds class -1 and probability 0.
    """

    classes: Tensor
    probabilities: Tensor

    def of(self, classes: Tensor) -> Tensor:
        """``[N]`` the probability of one class for each row."""
        return (self.probabilities * (self.classes == classes[:, None])).sum(1)

    def best_but(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's likeliest other class, and its probability."""
        best, place = self.probabilities.masked_fill(self.classes == classes[:, None], -1).max(1)
        others = self.classes.gather(1, place[:, None])[:, 0].long()
        return others.masked_fill(best <= 0, -1), best.clamp(min=0)

    def rows(self, rows: slice | Tensor) -> "TopK":
        return TopK(self.classes[rows], self.probabilities[rows])


def softmax_rows(logits: Tensor) -> Tensor:
    """``softmax(1)``, which on a CPU is ten times as slow for rows shorter than a vector."""
    if logits.is_cpu and logits.shape[1] < _VECTOR:
        return logits.T.contiguous().softmax(0).T.contiguous()
    return logits.softmax(1)


def leading(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``values.topk(k)``, but for ties. A CPU finds maxima many times as fast, so of long rows only
    the groups with the k largest are searched."""
    rows, groups = len(values), values.shape[1] // _GROUP
    if not values.is_cpu or groups < 4 * k:
        return values.topk(k)
    best = values[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(1).topk(k).indices
    members = best[:, :, None] + groups * torch.arange(_GROUP)
    rest = torch.arange(groups * _GROUP, values.shape[1]).expand(rows, -1)
    columns = torch.cat([members.flatten(1), rest], 1)
    found, places = values.gather(1, columns).topk(k)
    return found, columns.gather(1, places)


def top_k_and_losses(logits: Tensor, labels: Tensor, k: int) -> tuple[TopK, Tensor]:
    """Of ``[B, K]`` logits, the ``k`` likeliest classes, and each label's loss; 0 if unlabelled."""
    # Along the first dimension, a few classes are worked on many rows at a time.
    logs = logits.float().T.contiguous().log_softmax(0).T
    best, classes = logs.topk(min(k, logs.shape[1]))
    own = logs.gather(1, labels.clamp(0, logs.shape[1] - 1)[:, None])[:, 0]
    return TopK(classes, best.exp()), (-own).masked_fill(labels < 0, 0)


class Tally(NamedTuple):
    """Each row's leading classes ``[N, M]`` and their weights; from `sum_top_k`, heaviest first.

    An empty place holds class -1 and weight 0. ``total`` ``[N]`` is the weight of all votes,
    including those for classes that found no place.
    """

    classes: Tensor
    weights: Tensor
    total: Tensor


def sum_top_k(classes: Tensor, weights: Tensor, num_classes: int, keep: int) -> Tally:
    """Add up ``[N, V]`` weighted votes by class, and keep each row's ``keep`` heaviest classes.

    Votes for class -1 are ignored. Work and memory grow with V, not with the number of classes.
    """
    classes = classes.long()
    if classes.numel() and classes.min() < 0:
        weights = weights.masked_fill(classes < 0, 0)
    rows, votes = classes.shape
    names = None
    if num_classes <= 4 * max(votes, keep):
        width, places = max(num_classes, keep), classes.clamp(min=0)
    else:
        width = max(votes, keep)
        classes, order = _sorted_rows(classes, num_classes)
        weights = weights.gather(1, order)
        places = (classes.diff(dim=1, prepend=classes[:, :1]) != 0).cumsum(1)
        names = classes.new_full((rows, width), -1).scatter_(1, places, classes)
    sums = weights.new_zeros(rows, width).scatter_add_(1, places, weights)
    if keep == 1:
        best, order = sums.max(1, keepdim=True)
    else:
        best, order = (part[:, :keep] for part in sums.sort(dim=1, descending=True, stable=True))
    chosen = order if names is None else names.gather(1, order)
    return Tally(chosen.masked_fill(best <= 0, -1), best, sums.sum(1))


def _sorted_rows(classes: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """A stable sort of each row. See `stable_argsort` for why it goes through NumPy."""
    bits = classes.shape[1].bit_length()
    if not classes.is_cpu or num_classes << bits >= 2**31:
        return classes.sort(dim=1, stable=True)
    packed = classes.to(torch.int32, memory_format=torch.contiguous_format) << bits
    packed |= torch.arange(classes.shape[1], dtype=torch.int32)
    packed.numpy().sort(axis=1)
    return (packed >> bits).long(), (packed & (2**bits - 1)).long()


def mean_top_k(top_ks: Sequence[TopK], num_classes: int) -> TopK:
    """The paper's renormalised sum. A member that has no prediction for a row is left out there."""
    rows, places = len(top_ks[0].classes), max(one.classes.shape[1] for one in top_ks)
    mean = TopK(torch.empty(rows, places, dtype=torch.long), torch.empty(rows, places).float())
    for chunk in row_chunks(rows, 4 * places * len(top_ks)):
        classes, weights = zip(*(one.rows(chunk) for one in top_ks), strict=True)
        voters = torch.stack([each[:, 0] >= 0 for each in classes]).sum(0).clamp(min=1)
        tally = sum_top_k(torch.cat(classes, 1), torch.cat(weights, 1).float(), num_classes, places)
        mean.classes[chunk] = tally.classes
        mean.probabilities[chunk] = tally.weights / voters[:, None]
    return mean


def blend(old: Listed, new: Listed, weight: float) -> Listed:
    """The leading classes of ``(1 - weight) * old + weight * new``."""
    first = old[0][:, :1] < 0  # a sampler may draw a row for the first time in any epoch
    old = torch.where(first, new[0], old[0]), torch.where(first, new[1], old[1])
    places = new[0].shape[1]
    if _lists_all(old[0]) and _lists_all(new[0]):
        dense = torch.zeros_like(new[1]).scatter_(1, old[0].long(), (1 - weight) * old[1])
        chances, best = dense.scatter_add_(1, new[0].long(), weight * new[1]).topk(places)
        return best.to(torch.result_type(old[0], new[0])), chances
    classes, order = torch.cat([old[0], new[0]], 1).sort(dim=1, stable=True)
    chances = torch.cat([(1 - weight) * old[1], weight * new[1]], 1).gather(1, order)
    twice = classes[:, 1:] == classes[:, :-1]
    chances[:, :-1] += chances[:, 1:] * twice
    chances[:, 1:].masked_fill_(twice, -1)
    chances, best = chances.topk(places)
    return classes.gather(1, best), chances.clamp(min=0)


def _lists_all(classes: Tensor) -> bool:
    """Whether there is a place for every class, as there is with few of them."""
    return (
        bool(classes.numel()) and 0 <= int(classes.min()) <= int(classes.max()) < classes.shape[1]
    )
