"""Arithmetic on rows that several methods need, none of it N x K."""

import torch
from torch import Tensor
from torch.nn import functional as F

Listed = tuple[Tensor, Tensor]  # [N, M] leading classes, and their probabilities


def row_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """``[B]`` cross-entropies in full precision; 0 for a blank."""
    return F.cross_entropy(logits.float(), labels, reduction="none")


def mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """The mean of the chosen values; 0, still with a gradient, if there are none."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)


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
