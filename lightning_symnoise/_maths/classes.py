"""Counts and ranks by class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_symnoise._maths.sorting import stable_argsort


def class_sizes(labels: Tensor, num_classes: int) -> Tensor:
    """``[K]`` how many rows have each label. Unlabelled rows don't count."""
    return labels.long().clamp(min=-1).add_(1).bincount(minlength=num_classes + 1)[1:]


def is_trusted(labels: Tensor, trusted: Sequence[int]) -> Tensor:
    return torch.isin(labels, torch.tensor(trusted, dtype=labels.dtype))


def most_confident(predicted: Tensor, confidence: Tensor, share: float) -> Tensor:
    """``[N]`` whether a row is among the most confident ``share`` of its predicted class."""
    return rank_within(predicted, -confidence) < share * predicted.bincount()[predicted]


def rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each value's place in its group, from 0 for the smallest."""
    order = stable_argsort(values)
    order = order.index_select(0, stable_argsort(groups.index_select(0, order)))
    sizes = groups.index_select(0, order).unique_consecutive(return_counts=True)[1]
    places = torch.arange(len(groups), device=groups.device)
    places -= (sizes.cumsum(0) - sizes).repeat_interleave(sizes, output_size=len(groups))
    return torch.empty_like(places).scatter_(0, order, places)


def guessing_error(labels: Tensor) -> float:
    """The error of always answering with the largest class. Unlabelled rows don't count."""
    sizes = labels[labels >= 0].bincount(minlength=1)
    return 1 - int(sizes.max()) / max(1, int(sizes.sum()))


def is_ahead(error: float, labels: Tensor, noise_rate: float = 0.0) -> bool:
    """Whether a training error is clearly below that of guessing, as far as the noise allows."""
    guessing = guessing_error(labels)
    goal = 0.85 * guessing + 0.15 * noise_rate * (noise_rate < guessing)
    return error < goal or 1 - error > 2 * (1 - guessing)
