"""Bring logits and targets to one form, or say what kind of task they belong to."""

import torch
from torch import Tensor

from lightning_symnoise._capture.messages import OTHER_TASKS, return_hint
from lightning_symnoise._errors import RecordingError

NOT_A_CLASS = -2
_LABELS = return_hint("labels")


class MixedError(RecordingError):
    """A sample has no single label, as after mixup."""


def per_sample(logits: Tensor, target: Tensor, hint: str = _LABELS) -> tuple[Tensor, Tensor]:
    """Views of shape ``[B, outputs]`` and ``[B]``. Only shapes are read.

    Args:
        hint: The line that a refusal shows for handing over class numbers.
    """
    if logits.ndim == 2 and target.ndim == 1 and len(logits) == len(target):
        return logits, target
    if target.numel() == 1 and logits.numel() == max(logits.shape, default=1):
        return logits.reshape(1, -1), target.reshape(1)
    rows = len(target) if target.ndim else 1
    shapes = f"The logits are {list(logits.shape)} and the targets {list(target.shape)}."
    if target.numel() == rows:
        if logits.ndim and len(logits) == rows and sum(n > 1 for n in logits.shape[1:]) <= 1:
            return logits.reshape(rows, -1), target.reshape(rows)
        raise RecordingError(f"{shapes} Expected [batch, classes] or [batch], and [batch].")
    if sum(n > 1 for n in target.shape[1:]) > 1:
        raise RecordingError(f"{shapes} Those are per-pixel targets. {OTHER_TASKS}")
    if logits.numel() != target.numel():
        raise RecordingError(f"{shapes} Those are per-token targets. {OTHER_TASKS}")
    raise RecordingError(
        f"{shapes} Those are multi-label (multi-hot) or per-token targets. {OTHER_TASKS} If each "
        "row stands for one class, return the class numbers as labels:" + hint.rstrip()
    )


def has_target_rows(logits: Tensor, target: Tensor) -> bool:
    """Whether the target has a number for each class, and not the number of one."""
    return target.ndim == 2 and target.shape[1] > 1 and target.shape == logits.shape


def is_multi_hot(target: Tensor) -> bool:
    """Whether a row of targets gives its full weight to several classes."""
    peak = target.float().nan_to_num().max()
    return bool(peak > 0.5 and ((target == peak).sum(1) > 1).any())


def one_hot_classes(target: Tensor) -> Tensor:
    """``[B]`` from rows that may be smoothed or weighted: -1 if empty, and ``K`` if mixed."""
    rows = target.float().nan_to_num()
    (first, second), classes = (part.T for part in rows.topk(2))
    floor = rows.amin(1)
    alone = (second == floor) & (first > second) & ((floor == 0) | (first == first.max()))
    return classes[0].masked_fill(~alone, target.shape[1]).masked_fill(first <= 0, -1)


def class_logits(logits: Tensor) -> Tensor:
    """A single logit is the second of two classes, against a first one fixed at 0."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def class_labels(target: Tensor, num_classes: int, ignore_index: int = -100) -> Tensor:
    """int64 classes, -1 if unlabelled (negative, NaN or ignored), and NOT_A_CLASS for the rest."""
    if not target.is_floating_point():  # torch cannot compare uint16 and its like
        target = target.long()
    labels = target.long()
    unlabelled = ~(target >= 0) | (labels == ignore_index)
    unfit = (labels != target) | (labels >= num_classes)
    return labels.masked_fill(unfit, NOT_A_CLASS).masked_fill(unlabelled, -1)


def check_labels(labels: Tensor, num_classes: int) -> None:
    if (labels == NOT_A_CLASS).any():
        raise MixedError(
            f"Some targets are not whole numbers below {num_classes}, the model's number of "
            "classes. If they are soft or encoded, return the class numbers, with -100 if "
            "unlabelled:" + return_hint("labels").rstrip()
        )
