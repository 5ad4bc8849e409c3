"""The Concept Recovery Test of Section 3.2: a vote over epochs, weighted by z."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_CELLS_AT_ONCE = 1 << 19


class Tally(NamedTuple):
    """Each row's leading classes ``[N, M]`` and their weights; from `leading`, heaviest first.

    An empty place holds class -1 and weight 0. ``total`` ``[N]`` is the weight of all votes,
    including those for classes that found no place.
    """

    classes: Tensor
    weights: Tensor
    total: Tensor


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows small enough that ``width`` numbers for each take a few megabytes."""
    step = max(1, _CELLS_AT_ONCE // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def sample_of(rows: int, most: int) -> Tensor | slice:
    """At most so many rows, rising, and always the same ones."""
    if rows <= most:
        return slice(None)
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(rows, most, replace=False)))


def leading(classes: Tensor, weights: Tensor, num_classes: int, keep: int) -> Tally:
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
    """A stable sort of each row. See `stable_order` for why it goes through NumPy."""
    bits = classes.shape[1].bit_length()
    if not classes.is_cpu or num_classes << bits >= 2**31:
        return classes.sort(dim=1, stable=True)
    packed = classes.to(torch.int32, memory_format=torch.contiguous_format) << bits
    packed |= torch.arange(classes.shape[1], dtype=torch.int32)
    packed.numpy().sort(axis=1)
    return (packed >> bits).long(), (packed & (2**bits - 1)).long()


def tally_votes(
    predictions: Tensor, fractions: Tensor, keep: int, earlier: Tally | None = None
) -> Tally:
    """The paper's S(y) for each row's ``keep`` leading classes, on top of an earlier tally."""
    epochs, rows = predictions.shape
    num_classes = fractions.shape[1]
    # A first column of zeros is the weight of a vote for class -1.
    fractions = torch.nn.functional.pad(fractions.double(), (1, 0))
    tally = Tally(
        predictions.new_empty(rows, keep),
        fractions.new_empty(rows, keep),
        fractions.new_empty(rows),
    )
    places = 0 if earlier is None else earlier.classes.shape[1]
    for chunk in row_chunks(rows, 4 * max(epochs + places, keep)):
        classes = predictions[:, chunk].long()
        weights = fractions.gather(1, classes + 1).T
        classes, total = classes.T, weights.sum(1)
        if earlier is not None:
            classes = torch.cat([earlier.classes[chunk], classes], 1)
            weights = torch.cat([earlier.weights[chunk], weights], 1)
            total += earlier.total[chunk]
        part = leading(classes, weights, num_classes, keep)
        tally.classes[chunk], tally.weights[chunk] = part.classes, part.weights
        tally.total[chunk] = total
    return tally


def zero_loss_fractions(zero_loss: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """The paper's z: for each class, the share of the samples with that label at zero loss.

    Args:
        zero_loss: ``[N]`` booleans. Section 3.2 has two definitions: ``predictions == labels``
            in the test, and ``losses <= tolerance`` in the theorem.
        labels: ``[N]`` given classes. Negative ones are ignored.
        num_classes: K, the number of classes. A class without samples gets 0.

    >>> zero_loss_fractions(torch.tensor([True, False, True]), torch.tensor([0, 0, 1]), 3)
    tensor([0.5000, 1.0000, 0.0000])
    """
    bins = labels.long().clamp(min=-1).add_(1)
    sizes = bins.bincount(minlength=num_classes + 1)[1:]
    return bins.mul_(zero_loss).bincount(minlength=num_classes + 1)[1:] / sizes.clamp(min=1)


def crt_vote(predictions: Tensor, fractions: Tensor) -> Tensor:
    """Each sample's recovered class: the argmax of S(y), or -1 where no vote had weight.

    Args:
        predictions: ``[E, N]`` predicted classes, -1 where a sample was not seen.
        fractions: ``[E, K]`` zero-loss fractions.

    >>> crt_vote(torch.tensor([[0], [0], [1]]), torch.tensor([[0.2, 0.0], [0.3, 0.5], [0.9, 0.9]]))
    tensor([1])
    """
    _check(predictions, fractions)
    return tally_votes(predictions.long(), fractions, keep=1).classes[:, 0]


def crt_mass(predictions: Tensor, fractions: Tensor, classes: Tensor) -> Tensor:
    """Theorem 4's normalised mass: the share of each sample's vote that went to ``classes[i]``.

    Takes the arguments of `crt_vote` and ``[N]`` classes. It is 0 where no vote had weight.
    """
    _check(predictions, fractions)
    own, total = fractions.new_zeros(2, len(classes), dtype=torch.float64)
    for voted, z in zip(predictions.long(), fractions, strict=True):
        weights = z[voted].masked_fill(voted < 0, 0)
        own += weights * (voted == classes)
        total += weights
    return (own / total).nan_to_num().float()


def _check(predictions: Tensor, fractions: Tensor) -> None:
    if predictions.ndim != 2 or fractions.ndim != 2 or len(predictions) != len(fractions):
        raise ValueError(
            "Expected predictions [E, N] and zero-loss fractions [E, K], but got "
            f"{list(predictions.shape)} and {list(fractions.shape)}."
        )
    if predictions.numel() and predictions.max() >= fractions.shape[1]:
        raise ValueError(
            f"Class {int(predictions.max())} is predicted, but the zero-loss fractions cover "
            f"only {fractions.shape[1]} classes."
        )
