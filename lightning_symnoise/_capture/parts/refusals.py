"""Targets that have the shapes of a task, and are no labels that a person could correct."""

from typing import Any

from torch import Tensor

from lightning_symnoise._datasets import Path, tensors
from lightning_symnoise._errors import RecordingError

_BOXES = {"box", "boxes", "bbox", "bboxes", "gt_boxes", "gt_bboxes"}
_VOCABULARY = 1000  # more classes than a tag set has


def refuse_boxes(batch: Any) -> None:
    if any(str(key).lower() in _BOXES for path, _ in tensors(batch) for key in path):
        raise RecordingError(
            "The batch holds boxes, and object detection targets are not supported. To check the "
            "boxes' classes, train a classifier on their crops."
        )


def refuse_language_model(target: Tensor, classes: int, batch: Any, field: Path | None) -> None:
    """``target`` is ``[B, T]``."""
    rows = len(target)
    others = [one for path, one in tensors(batch) if path != field and one.shape[:1] == (rows,)]
    texts = [one.cpu() for one in others if one.ndim == 2 and not one.is_floating_point()]
    target = target.cpu()
    alone = not any(one.ndim > 1 for one in others) and field in (None, (), (0,), ("input_ids",))
    if classes >= _VOCABULARY or alone or any(_repeats(target, text) for text in texts):
        raise RecordingError(
            "The targets are the words of a text, and language-model targets are not supported. "
            'If they are tags for its tokens, use CRTCallback(task="tokens").'
        )


def is_reconstruction(target: Tensor, batch: Any) -> bool:
    """Whether the target is the only field that could be the input, as an autoencoder's is."""
    wide = [(path, one) for path, one in tensors(batch) if one.numel() > len(target)]
    return len(wide) == 1 and wide[0][0] in ((), (0,)) and wide[0][1].numel() == target.numel()


def _repeats(target: Tensor, text: Tensor) -> bool:
    """Whether the targets are the text or its next words, or stand where it has a mask token."""
    for said, meant in ((text, target), (text[:, 1:], target), (text[:, 1:], target[:, :-1])):
        if said.shape == meant.shape:
            known = meant >= 0
            said, meant = said[known], meant[known]
            if len(meant.unique()) > 3 and (said == meant).all():
                return True
    if text.shape != target.shape or len(text.unique()) < 4:
        return False
    known, sparse = target >= 0, (target >= 0).float().mean() < 0.3
    if not sparse or len(target[known].unique()) < 4:
        return False
    hidden = text == text[known].mode().values
    return bool(hidden[known].float().mean() > 0.5 and not hidden[~known].any())
