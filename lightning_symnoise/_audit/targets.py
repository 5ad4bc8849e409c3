"""Which task an audit's labels are of, and tags or numbers as one matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._audit.limits import check_cells
from lightning_symnoise._datasets import is_unlabelled, without_zeros
from lightning_symnoise._tasks import MULTICLASS, MultiLabel, Regression, checked_task

TAGS, NUMBERS = MultiLabel.name, Regression.name
_LISTS = list | tuple | set | frozenset | np.ndarray | Tensor
_OTHERS = (
    "audit takes one class, several tags or numbers for each row. For tokens and pixels, train "
    "with a CRTCallback, or pass held-out predictions to NoiseReport.from_probabilities."
)


class Targets(NamedTuple):
    """``[N, K]`` float32 values with NaN for the unknown, and the columns' names."""

    values: Tensor
    names: list[str] | None


def task_of_labels(labels: Any, task: str) -> str:
    """One whole number or one name a row is a class, unless ``task`` says otherwise."""
    if checked_task(task) not in ("auto", MULTICLASS, TAGS, NUMBERS):
        raise ValueError(_OTHERS)
    if task != "auto":
        return task
    if (values := _numbers(labels)) is None:
        return TAGS if _are_lists(labels) else MULTICLASS
    if values.ndim > 2:
        raise ValueError(f"The labels have the shape {list(values.shape)}, but {_OTHERS}")
    known = values[np.isfinite(values)]
    fractions = bool((known % 1).any())
    if values.ndim < 2 or values.shape[1] < 2:
        return NUMBERS if fractions else MULTICLASS
    if fractions and not ((known >= 0) & (known <= 1)).all():
        return NUMBERS
    if fractions:
        raise ValueError(
            'The labels lie between 0 and 1. Pass task="regression" if they are numbers, '
            'task="multilabel" to read those above 0.5 as tags, or labels.argmax(1) if they are '
            "soft labels of one class."
        )
    if (known > 1).any() or not (known == 0).any():
        raise ValueError(
            'Each row has several whole numbers. Pass task="regression" if they are outputs, or '
            'task="multilabel" if they list its tags or mark them with 1 and -1.'
        )
    if ((values == 1).sum(1) < 2).all():
        raise ValueError(
            "No row has more than one label. Of one-hot labels pass labels.argmax(1), or pass "
            'task="multilabel" if a row could have several.'
        )
    return TAGS


def read_targets(labels: Any, task: str) -> Targets:
    values, header = _numbers(labels), getattr(labels, "columns", None)
    header = (
        [labels.name] if getattr(labels, "name", None) is not None and header is None else header
    )
    names = None if header is None or [*header] == [*range(len(header))] else [*map(str, header)]
    if names is not None and len(set(names)) < len(names):
        raise ValueError(f"Each column of the labels needs a name of its own: {names[:10]}.")
    if values is not None and values.ndim in (1, 2):
        values = values[:, None] if values.ndim == 1 else values
        if task == NUMBERS:
            return _checked(values, names)
        if not (values > 1).any() or (names is not None and len(names) > 1):
            return _checked(_marks(values), names)
        labels = values if values.shape[1] > 1 else labels
    if task == NUMBERS:
        raise ValueError(
            'task="regression" takes numbers of shape [N] or [N, D], with NaN for an unknown one.'
        )
    if not _are_lists(labels):
        raise ValueError(
            'task="multilabel" takes 0 and 1 in the shape [N, K], or a list of tags for each row. '
            'Split a text such as "a,b" first.'
        )
    return _checked(*_of_lists(labels))


def _marks(values: np.ndarray) -> np.ndarray:
    """A negative cell is unknown, unless -1 and 1 are all there is."""
    if (values > 1).any():
        raise ValueError(f"Columns of tags hold 0 or 1, but one has {np.nanmax(values):g}.")
    signed = ((np.abs(values) == 1) | np.isnan(values)).all()
    known = ~np.isnan(values) if signed else values >= 0
    return np.where(known, values > 0.5, np.float32("nan"))


def _of_lists(labels: Any) -> tuple[np.ndarray, list[str] | None]:
    """Tags are numbered in sorted order. None is an unlabelled row, and a negative tag padding."""
    rows = [_tags(row) for row in _rows(labels)]
    if 2 * sum(len(set(row)) < len(row) for row in rows if row) > sum(map(bool, rows)):
        raise ValueError(f"Most rows repeat a label, as the tokens of a sentence do, but {_OTHERS}")
    used = {tag for row in rows for tag in row or ()}
    numbered = all(tag.isdecimal() for tag in used)
    names = sorted(used, key=int if numbered else None)
    # Small numbers stay the tags' own, as they are in a model's output.
    if in_place := numbered and all(one == str(int(one)) and int(one) < 100_000 for one in used):
        names = list(map(str, range(max(map(int, used), default=-1) + 1)))
    check_cells(len(rows), len(names))
    places, values = {tag: k for k, tag in enumerate(names)}, np.zeros((len(rows), len(names)), "f")
    for number, row in enumerate(rows):
        values[number, slice(None) if row is None else [places[tag] for tag in row]] = (
            np.nan if row is None else 1
        )
    return values, None if in_place else names


def _tags(row: Any) -> list[str] | None:
    if not isinstance(row, _LISTS):
        if is_unlabelled(row):
            return None
        raise ValueError(f"Each row's tags must be a list, but one row has {row!r:.60}.")
    tags = row.tolist() if hasattr(row, "tolist") else row
    if odd := [
        one for one in tags if isinstance(one, _LISTS) or (isinstance(one, float) and one % 1 > 0)
    ]:
        raise ValueError(f"A tag is a whole number or a name, but one is {odd[0]!r:.60}.")
    return [
        one if isinstance(one, str) else without_zeros(str(one))
        for one in tags
        if not is_unlabelled(one) and (isinstance(one, str) or one >= 0)
    ]


def _checked(values: np.ndarray, names: list[str] | None) -> Targets:
    check_cells(*values.shape)
    if np.isinf(values).any():
        raise ValueError("A target is infinite or beyond 1e38. Use NaN for an unknown one.")
    if not values.size or not (np.fmax.reduce(values) > np.fmin.reduce(values)).any():
        raise ValueError("An audit needs targets that differ, but all rows have the same or none.")
    return Targets(torch.from_numpy(np.array(values, np.float32, order="C")), names)


def _rows(labels: Any) -> Sequence[Any]:
    return list(labels.to_numpy() if hasattr(labels, "iloc") else labels)


def _are_lists(labels: Any) -> bool:
    """A column of shape ``[N, 1]`` holds classes."""
    if not hasattr(labels, "__len__") or isinstance(labels, str) or getattr(labels, "ndim", 1) < 1:
        return False
    rows = _rows(labels)
    if not any(issubclass(kind, _LISTS) for kind in set(map(type, rows))):
        return False
    lists = [row for row in rows if isinstance(row, _LISTS) and getattr(row, "ndim", 1) > 0]
    return bool(lists) and (len(lists) < len(rows) or any(len(row) != 1 for row in lists))


def _numbers(labels: Any) -> np.ndarray | None:
    """None for names, even those like "1.5", and for lists of unequal length."""
    import pandas as pd

    if hasattr(labels, "toarray"):
        check_cells(*labels.shape)
        return labels.astype(np.float32).toarray()
    if isinstance(labels, Tensor):
        return labels.detach().cpu().to_dense().float().numpy()
    try:
        if isinstance(labels, pd.DataFrame | pd.Series):
            if all(map(pd.api.types.is_numeric_dtype, pd.DataFrame(labels).dtypes)):
                with np.errstate(over="ignore"):
                    return labels.to_numpy(np.float32, na_value=np.nan)
            labels = labels.to_numpy(object, na_value=None).tolist()
        if isinstance(labels, list | tuple) and str in map(type, labels):
            return None
        array = np.asarray(labels)
        if array.dtype.kind not in "biufO" or (
            array.dtype == object and any(isinstance(one, str | bytes) for one in array.flat)
        ):
            return None
        with np.errstate(over="ignore"):
            return np.array(array.tolist() if array.dtype == object else array, np.float32)
    except (TypeError, ValueError, RuntimeError):
        return None
