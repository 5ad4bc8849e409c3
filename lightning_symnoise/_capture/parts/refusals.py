"""Targets that have the shapes of a task, and are no labels that a person could correct."""

from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._capture.messages import return_hint
from lightning_symnoise._datasets import Path, tensors
from lightning_symnoise._errors import RecordingError

_BOXES = {"box", "boxes", "bbox", "bboxes", "gt_boxes", "gt_bboxes"}
_TEXTS = (), (0,), ("input_ids",)
_VOCABULARY = 1000  # more classes than a tag set has


def refuse_boxes(batch: Any) -> None:
    keys = {str(key).lower() for path, _ in tensors(batch) for key in path}
    if keys & _BOXES and "input_ids" not in keys:  # the words of a document have boxes too
        raise RecordingError(
            "The batch holds boxes, and object detection targets are not supported. To check the "
            "boxes' classes, train a classifier on their crops."
        )


def refuse_language_model(target: Tensor, classes: int, batch: Any, field: Path | None) -> None:
    """``target`` is ``[B, T]``."""
    rows = len(target)
    if field is None:  # the step has handed them over, maybe as the batch has them
        same = (path for path, one in tensors(batch) if one.cpu().equal(target.cpu()))
        field = next((path for path in same if path not in _TEXTS), None)
    others = [one for path, one in tensors(batch) if path != field and one.shape[:1] == (rows,)]
    texts = [one.cpu() for one in others if one.ndim == 2 and not one.is_floating_point()]
    target = target.cpu()
    alone = not any(one.ndim > 1 for one in others) and field in (None, *_TEXTS)
    if classes >= _VOCABULARY or alone or any(_repeats(target, text) for text in texts):
        raise RecordingError(
            "The targets are the words of a text, and language-model targets are not supported. "
            'If they are tags for its tokens, use CRTCallback(task="tokens").'
        )


def refuse_moved_tags(used: Tensor, field: Tensor, ignore_index: int) -> None:
    """The loss's tags may be the field's under other numbers, but not in other places."""
    if not _is_renumbered(used, field, ignore_index):
        raise RecordingError(
            "The loss has the tags in other places than the batch, as when time is its first "
            "axis. Hand over both, with the samples along their first axis, by ending "
            "training_step with" + return_hint("logits", "labels").rstrip()
        )


def refuse_mixed_masks(used: Tensor, field: Tensor, ignore_index: int) -> None:
    """A crop, a turn or a fill gives no image a class that only other images had."""
    now, before = (one.cpu().float().reshape(len(field), -1) for one in (used, field))
    if not torch.isin(now.unique(), before.unique()).all() or _is_renumbered(now, before, -100):
        return
    for one, other in zip(now, before, strict=True):
        if set(one.unique().tolist()) - {0, ignore_index, *other.unique().tolist()}:
            raise RecordingError(
                "The loss has masks with classes from other images. Samples that are mixed, as "
                "by CutMix, can only be checked with one class each."
            )


def refuse_tags_of_tokens(batch: Any, field: Path) -> None:
    """Under sigmoids, ``[B, T, K]`` looks like one mask each, but the batch has no such images."""
    shapes = {path: one.shape for path, one in tensors(batch)}
    own = shapes.pop(field)
    if len(own) == 3 and shapes and not any(len(one) > 3 or one == own for one in shapes.values()):
        raise RecordingError(
            "Several tags for each token or frame are not supported. If each has one, use "
            'CRTCallback(task="tokens"), and if these are masks, task="pixels".'
        )


def _is_renumbered(used: Tensor, field: Tensor, ignore_index: int) -> bool:
    pairs = torch.stack([one.cpu().float().flatten() for one in (field, used)])
    given, seen = pairs[:, pairs[1] != ignore_index]
    numbers, places = given.unique(return_inverse=True)
    return torch.zeros_like(numbers).index_put_((places,), seen)[places].equal(seen)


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
