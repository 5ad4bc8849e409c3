"""Sort the terms of a step's loss by the labels that they are about. This reads values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._capture.identity import is_relabelling
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.reader import as_classes
from lightning_symnoise._capture.shapes import (
    NOT_A_CLASS,
    class_labels,
    class_logits,
    has_target_rows,
    is_multi_hot,
    one_hot_classes,
    per_sample,
)
from lightning_symnoise._datasets import Path, is_label_name, tensors
from lightning_symnoise._errors import RecordingError


@dataclass
class Term:
    """One or more terms with the same classes and labels, such as a head and its auxiliary.

    Attributes:
        places: Among the step's calls, with those that have a softmax first.
        logits, labels: ``[B, outputs]`` and ``[B]`` of the first, on the CPU.
        field: Where the batch holds these labels.
    """

    places: list[int]
    call: LossCall
    logits: Tensor
    labels: Tensor
    smoothing: float
    field: Path | None

    @property
    def soft(self) -> bool:
        return bool((self.labels == NOT_A_CLASS).any())


def sort_terms(calls: list[LossCall], batch: Any) -> tuple[list[Term], RecordingError | None]:
    """Also why a term was left out, if it has more than one class for a sample."""
    terms: list[Term] = []
    refusal = None
    for place, call in sorted(enumerate(calls), key=lambda pair: not pair[1].scaled):
        try:
            term = _term(place, call, batch)
        except RecordingError as error:
            if not call.guessed or any(_same(call.target, one) for _, one in tensors(batch)):
                refusal = refusal or error
            continue
        if call.guessed and not _could_be_labels(term, batch):
            continue
        for other in terms:
            if other.logits.shape == term.logits.shape and other.labels.equal(term.labels):
                other.places.append(place)
                break
        else:
            terms.append(term)
    # A hand-written binary loss multiplies by 1 - y too.
    flipped = [1 - term.labels for term in terms if term.field is not None]
    return [
        term
        for term in terms
        if term.field or not (term.call.guessed and any(map(term.labels.equal, flipped)))
    ], refusal


def _term(place: int, call: LossCall, batch: Any) -> Term:
    if has_target_rows(call.logits, call.target) and is_multi_hot(call.target):
        per_sample(call.logits, call.target)  # which names the task
    smoothing = smoothing_of(call.logits, call.target)
    logits, target = as_classes(call.logits, call.target, smoothing)
    labels = class_labels(target, max(2, logits.shape[1]), call.ignore_index).cpu()
    columns = label_columns(batch, logits.shape[1], call.ignore_index)
    same = [path for path, column in columns if holds_views(labels, column)]
    field = min(same, key=lambda path: (not is_label_name(path[-1]), path == (0,)), default=None)
    return Term([place], call, logits.float().cpu(), labels, smoothing, field)


def holds_views(labels: Tensor, column: Tensor) -> bool:
    """Whether ``labels`` are the column, or the column once for each view of its samples."""
    views = len(labels) // len(column) if len(column) > 1 else 1
    return column.repeat(max(1, views)).equal(labels)


def is_reversed(term: Term, batch: Any) -> bool:
    """Whether a hand-written loss on two classes marks the lower one, as ``y == 0`` does."""
    if not term.call.guessed or term.field is not None or term.logits.shape[1] > 2:
        return False
    columns = [one.flatten().cpu().float() for _, one in tensors(batch) if not one.is_complex()]
    return any(
        len(column) == len(term.labels) > 1 and (column == column.min()).long().equal(term.labels)
        for column in columns
    )


def smoothing_of(logits: Tensor, target: Tensor) -> float:
    """The one distance of binary targets from 0 and 1, if they have one."""
    if not target.is_floating_point() or target.numel() != logits.numel() or not target.numel():
        return 0
    distances = 0.5 - (target.float() - 0.5).abs()
    least, most = float(distances.min()), float(distances.max())
    return least if 0 < least < 0.5 and most - least < 1e-6 else 0


def label_columns(batch: Any, outputs: int, ignored: int = -100) -> Iterator[tuple[Path, Tensor]]:
    """Each field of the batch that may be labels, as `class_labels` gives them."""
    for path, field in tensors(batch):
        if not path or not field.ndim or field.is_complex():
            continue
        if field.ndim == 2 and field.shape[1] == outputs > 1:
            field = one_hot_classes(field)
        elif field.numel() != max(field.shape):
            continue
        elif outputs == 1 and smoothing_of(field, field):
            field = field.round()
        yield path, class_labels(field.flatten(), max(2, outputs), ignored).cpu()


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and one.cpu().float().equal(other.cpu().float())


def _could_be_labels(term: Term, batch: Any) -> bool:
    """A hand-written loss has other constants too, such as weights."""
    target = term.call.target.float()
    if term.soft:
        shares = target.ndim < 2 or target.shape[1] == 1 or ((target.sum(1) - 1).abs() < 0.01).all()
        return bool(shares and target.min() >= 0 and target.max() <= 1)
    if term.field is not None:
        return True
    for _, field in tensors(batch):
        if field.ndim and field.numel() == max(field.shape) and not field.is_complex():
            column, labels = field.flatten().cpu().float(), term.labels.float()
            if len(column) != len(labels):
                if torch.isin(labels, column).all() and len(labels.unique()) > 1:
                    return True  # some nodes of a graph, or several views
            elif column.sort().values.equal(labels.sort().values) or (
                is_relabelling(column, labels) and is_relabelling(labels, column)
            ):
                return True
    return False


def same_logits(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel() or first.shape[:1] != second.shape[:1]:
        return False
    one, other = (
        class_logits(logits.detach().cpu().float().reshape(len(logits) if logits.ndim else 1, -1))
        for logits in (first, second)
    )
    # The loss may have worked in half precision.
    return one.log_softmax(1).allclose(other.log_softmax(1), rtol=0.02, atol=0.005, equal_nan=True)
