"""The Concept Recovery Test of Section 3.2: a vote over epochs, weighted by z."""

import torch
from torch import Tensor

from lightning_symnoise._maths.chunks import row_chunks
from lightning_symnoise._maths.top_k import Tally, sum_top_k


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
        part = sum_top_k(classes, weights, num_classes, keep)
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
    tally = tally_votes(predictions.cpu().long(), fractions.cpu(), keep=1)  # MPS has no float64
    return tally.classes[:, 0].to(predictions.device)


def crt_mass(predictions: Tensor, fractions: Tensor, classes: Tensor) -> Tensor:
    """Theorem 4's normalised mass: the share of each sample's vote that went to ``classes[i]``.

    Takes the arguments of `crt_vote` and ``[N]`` classes. It is 0 where no vote had weight.
    """
    _check(predictions, fractions)
    classes = classes.cpu()
    own, total = classes.new_zeros(2, len(classes), dtype=torch.float64)
    for voted, z in zip(predictions.cpu().long(), fractions.cpu(), strict=True):
        weights = z[voted].masked_fill(voted < 0, 0)
        own += weights * (voted == classes)
        total += weights
    return (own / total).nan_to_num().float().to(predictions.device)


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
