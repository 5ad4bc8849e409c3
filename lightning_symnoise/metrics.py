"""torchmetrics classes for the paper's vote and for scoring a detector.

A row with a negative label is unlabelled, and is ignored. Every state has a fixed shape, so the
processes of a distributed run agree even when one of them had no batch.
"""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_symnoise._maths import crt_vote, observe, predicted, zero_loss_fractions

__all__ = [
    "CRTVote",
    "DetectionF1",
    "DetectionPrecision",
    "DetectionRecall",
    "RectificationError",
    "ZeroLossFraction",
]


class _Metric(Metric):
    is_differentiable = False
    full_state_update = False

    def __init__(self, **kwargs: Any) -> None:
        # A process with no new batch would answer from its cache and leave the others waiting.
        super().__init__(**{"compute_with_cache": False, **kwargs})

    def _add_counter(self, name: str, *shape: int) -> None:
        self.add_state(name, torch.zeros(shape, dtype=torch.int64), dist_reduce_fx="sum")


class ZeroLossFraction(_Metric):
    """The paper's z, ``[K]``: for each class, the share of its samples at zero loss.

    Args:
        num_classes: K, the number of classes. A class without samples gets 0.
        tolerance: ``None`` counts a sample that is classified correctly, as the paper's test
            does. A number counts one whose cross-entropy is at most that, as its theorem does.

    >>> ZeroLossFraction(2)(torch.tensor([0, 1, 1]), torch.tensor([0, 0, 1]))
    tensor([0.5000, 1.0000])
    """

    fitted: Tensor
    sizes: Tensor

    def __init__(self, num_classes: int, *, tolerance: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        _check_settings(num_classes, tolerance)
        self.num_classes, self.tolerance = num_classes, tolerance
        self._add_counter("fitted", num_classes)
        self._add_counter("sizes", num_classes)

    def update(self, preds: Tensor, labels: Tensor) -> None:
        """Take logits ``[B, K]``, one logit a row, or classes ``[B]``, and labels ``[B]``."""
        _, zero_loss = _read(preds, labels, self.num_classes, self.tolerance)
        known, classes = labels >= 0, labels.long().clamp(min=0)
        self.fitted.index_add_(0, classes, (known & zero_loss).long())
        self.sizes.index_add_(0, classes, known.long())

    def compute(self) -> Tensor:
        return self.fitted / self.sizes.clamp(min=1)


class CRTVote(_Metric):
    """The Concept Recovery Test, ``[N]``: each sample's recovered class, or -1 without a vote.

    A sample has one vote an epoch, so a distributed sampler's padding counts once. Where its
    visits in one epoch disagree, the highest class stands, whichever process saw it. The state
    spans the run: don't reset it between epochs.

    Args:
        num_samples: N, the length of the dataset.
        num_classes: K, the number of classes.
        num_epochs: The most epochs that can vote. The state takes 4 bytes a sample and epoch.
        tolerance: As for `ZeroLossFraction`.
    """

    votes: Tensor
    labels: Tensor

    def __init__(
        self,
        num_samples: int,
        num_classes: int,
        num_epochs: int,
        *,
        tolerance: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        _check_settings(num_classes, tolerance)
        if min(num_samples, num_epochs) < 1:
            raise ValueError(
                f"Expected at least one sample and one epoch, got {num_samples} and {num_epochs}."
            )
        self.num_classes, self.tolerance = num_classes, tolerance
        # A vote is 2 * class + (zero loss), so that a maximum keeps the two parts together.
        for name, shape in (("votes", (num_epochs, num_samples)), ("labels", (num_samples,))):
            self.add_state(name, torch.full(shape, -1, dtype=torch.int32), dist_reduce_fx="max")

    def update(self, preds: Tensor, labels: Tensor, index: Tensor, epoch: int) -> None:
        """As `ZeroLossFraction.update`, with the rows' positions ``[B]`` and the epoch, from 0."""
        _check_integers(labels=labels, index=index)
        _check_below("index", index, len(self.labels), "num_samples")
        if (index < 0).any():
            raise ValueError(f"`index` must not be negative, but holds {int(index.min())}.")
        if not 0 <= epoch < len(self.votes):
            raise ValueError(f"`epoch` is {epoch}, but num_epochs is {len(self.votes)}.")
        classes, zero_loss = _read(preds, labels, self.num_classes, self.tolerance)
        votes = (2 * classes + zero_loss).masked_fill((labels < 0) | (classes < 0), -1)
        self.votes[epoch].scatter_reduce_(0, index.long(), votes.int(), "amax")
        self.labels.scatter_reduce_(0, index.long(), labels.int(), "amax")

    def compute(self) -> Tensor:
        fractions = [
            zero_loss_fractions(
                votes % 2 == 1, self.labels.masked_fill(votes < 0, -1), self.num_classes
            )
            for votes in self.votes
        ]
        return crt_vote(self.votes // 2, torch.stack(fractions))


class RectificationError(_Metric):
    """The share of labels that are still wrong after correction; 0 without any rows.

    >>> RectificationError()(torch.tensor([0, 1, 2, -1]), torch.tensor([0, 2, -1, 1]))
    tensor(0.5000)
    """

    higher_is_better = False
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._add_counter("counts", 2)

    def update(self, corrected: Tensor, true_labels: Tensor) -> None:
        """Take two ``[B]`` tensors of classes."""
        _check_integers(corrected=corrected, true_labels=true_labels)
        known = (corrected >= 0) & (true_labels >= 0)
        self.counts += torch.stack([known & (corrected != true_labels), known]).sum(1)

    def compute(self) -> Tensor:
        wrong, known = self.counts
        return wrong / known.clamp(min=1)


class _Detection(_Metric):
    higher_is_better = True
    hits: Tensor
    flagged: Tensor
    wrong: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("hits", "flagged", "wrong"):
            self._add_counter(name)

    def update(self, flagged: Tensor, labels: Tensor, true_labels: Tensor) -> None:
        """Take ``[B]`` boolean flags, the given labels and the true ones."""
        _check_integers(flagged=flagged, labels=labels, true_labels=true_labels)
        if flagged.dtype != torch.bool:
            raise TypeError(f"`flagged` must hold booleans, but holds {flagged.dtype}.")
        known = (labels >= 0) & (true_labels >= 0)
        wrong = known & (labels != true_labels)
        self.hits += (flagged & wrong).sum()
        self.flagged += (flagged & known).sum()
        self.wrong += wrong.sum()


class DetectionPrecision(_Detection):
    """The share of the flagged labels that are wrong; 0 when nothing is flagged."""

    def compute(self) -> Tensor:
        return self.hits / self.flagged.clamp(min=1)


class DetectionRecall(_Detection):
    """The share of the wrong labels that are flagged; 0 when none is wrong."""

    def compute(self) -> Tensor:
        return self.hits / self.wrong.clamp(min=1)


class DetectionF1(_Detection):
    """The harmonic mean of `DetectionPrecision` and `DetectionRecall`; 0 without a hit."""

    def compute(self) -> Tensor:
        return 2 * self.hits / (self.flagged + self.wrong).clamp(min=1)


def _read(
    preds: Tensor, labels: Tensor, num_classes: int, tolerance: float | None
) -> tuple[Tensor, Tensor]:
    """Each row's predicted class (-1 for none), and whether it is at zero loss."""
    _check_integers(labels=labels)
    _check_below("labels", labels, num_classes, "num_classes")
    labels = labels.long()
    if not preds.is_floating_point():
        if tolerance is not None:
            raise TypeError("With a tolerance, `preds` must be logits: classes have no loss.")
        _check_integers(preds=preds, labels=labels)
        _check_below("preds", preds, num_classes, "num_classes")
        return preds.long(), preds == labels
    if num_classes == 2 and preds.shape in (labels.shape, (*labels.shape, 1)):
        preds = torch.nn.functional.pad(preds.reshape(-1, 1), (1, 0))
    if preds.shape != (len(labels), num_classes):
        raise ValueError(
            f"Expected logits of shape {[len(labels), num_classes]}, but got {list(preds.shape)}."
        )
    best_other, margins, losses = observe(preds.detach(), labels)
    classes = predicted(best_other, margins, labels)
    return classes, classes == labels if tolerance is None else losses <= tolerance


def _check_settings(num_classes: int, tolerance: float | None) -> None:
    if num_classes < 2:
        raise ValueError(f"`num_classes` must be at least 2, but is {num_classes}.")
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"`tolerance` must be None or at least 0, but is {tolerance}.")


def _check_integers(**columns: Tensor) -> None:
    """Unequal shapes would broadcast into a wrong answer without a word."""
    shapes = {name: list(column.shape) for name, column in columns.items()}
    first = next(iter(shapes.values()))
    if len(first) != 1 or any(shape != first for shape in shapes.values()):
        raise ValueError(f"Expected tensors of one shape [B], but got {shapes}.")
    for name, column in columns.items():
        if column.is_floating_point():
            raise TypeError(f"`{name}` must not hold floats, but holds {column.dtype}.")


def _check_below(name: str, values: Tensor, limit: int, setting: str) -> None:
    if len(values) and (largest := int(values.max())) >= limit:
        raise ValueError(f"`{name}` holds {largest}, but {setting} is {limit}.")
