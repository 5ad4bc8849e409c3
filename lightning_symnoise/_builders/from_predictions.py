"""The report of held-out predictions for tags, tokens, pixels or numbers, from any model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._builders.from_units import from_units
from lightning_symnoise._datasets import frame_index, row_ids
from lightning_symnoise._maths import row_chunks, usual_torch
from lightning_symnoise._report import BaseReport
from lightning_symnoise._samples import Masks, masks
from lightning_symnoise._tasks import (
    MULTICLASS,
    TASKS,
    Evidence,
    MultiLabel,
    Pixels,
    Regression,
    Task,
    Tokens,
    Units,
    checked_task,
    number_of,
)

_SHAPES = {
    MultiLabel.name: "probabilities [N, K], and labels [N, K] or a list of tags for each row",
    Tokens.name: "probabilities [T, K] and labels [T] for each row",
    Pixels.name: "probabilities [K, H, W] and labels [H, W], or both of one shape, for each row",
    Regression.name: "predictions and labels that are both [N] or both [N, D]",
}


def task_of(predictions: Any, labels: Any, task: str) -> str:
    """Told by the first row, and by whether the labels are whole numbers."""
    if checked_task(task) != "auto" or not len(predictions) or not len(labels):
        return MULTICLASS if task == "auto" else task
    output, target = (_row(one, 0) for one in (predictions, labels))
    if np.ndim(output) > 1 and np.ndim(target):
        masks = np.ndim(output) > 2 or np.ndim(target) > 1
        return Pixels.name if masks else Tokens.name
    if isinstance(target, set | frozenset):
        return MultiLabel.name
    try:
        values = _array(labels)
    except (TypeError, ValueError):  # names, or lists of unequal length
        return MultiLabel.name if isinstance(target, list | tuple | np.ndarray) else MULTICLASS
    if values.size == _size(output) * len(values) and (np.nan_to_num(values) % 1).any():
        return Regression.name
    several = values.ndim == 2 and values.shape[1] > 1
    one_hot = several and values.shape[1] == _size(output) and (values.sum(1) == 1).all()
    return MultiLabel.name if several and not one_hot else MULTICLASS


@usual_torch()
def from_predictions(
    name: str,
    predictions: Any,
    labels: Any,
    *,
    ids: Any = None,
    class_names: Iterable[Any] | None = None,
    features: Tensor | None = None,
    source: str = "probabilities",
    notes: Iterable[tuple[str, str]] = (),
) -> BaseReport:
    size = _length(predictions)
    if not size or size != _length(labels):
        raise ValueError(f"There are {size:,} rows of predictions for {_length(labels):,} targets.")
    header = getattr(predictions, "columns", getattr(labels, "columns", None))
    given = header if class_names is None else class_names
    names = None if given is None else list(map(str, given))
    task, parts, seen, first_row = None, [], [], 0
    try:
        for output, target in _batches(name, predictions, labels, names or []):
            task = task or TASKS[name](_width(name, output))
            if _width(name, output) != task.width or len(names or ()) not in (0, task.width):
                raise ValueError(f"the rows and class_names do not all have {task.width} columns")
            parts.append(task.observe(output, target).units(first_row))
            first_row += len(output)
            seen.append(~output.flatten(1).isnan().any(1))
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise ValueError(f'task="{name}" expects {_SHAPES[name]}, but {error}.') from error
    assert isinstance(task, Task)
    known, units = torch.cat(seen), Units.join(parts)
    evidence = Evidence(units.take(known[units.rows]), size, True, features)
    report = from_units(
        task,
        evidence,
        ids=row_ids(ids, size),
        seen=known,
        class_names=names,
        source=source,
        notes=notes,
    )
    shown = partial(_masks, predictions, labels, task.width) if name == Pixels.name else None
    return replace(report, _index=frame_index(labels, predictions), _samples=shown)


def _masks(predictions: Any, labels: Any, width: int, row: int) -> Masks:
    ((output, target),) = _batches(Pixels.name, [_row(predictions, row)], [_row(labels, row)], [])
    return masks(output[0], target[0], width)


def _batches(
    name: str, predictions: Any, labels: Any, names: list[str]
) -> Iterator[tuple[Tensor, Tensor]]:
    """As `Task.observe` takes them. Images come one by one, as they may not all fit."""
    if name == Regression.name:
        output, target = (_tensor(one).reshape(len(one), -1) for one in (predictions, labels))
        yield _checked(output, target, output.shape)
    elif name == MultiLabel.name:
        for rows in row_chunks(_length(predictions), _size(_row(predictions, 0))):
            output = _shares(_tensor(_row(predictions, rows))).logit(1e-7)
            target = _tags(_row(labels, rows), output.shape[1], names)
            yield _checked(output, target, output.shape)
    elif name == Tokens.name:
        for rows in torch.arange(len(predictions)).split(256):
            outputs = [_log(_tensor(_row(predictions, row))) for row in rows.tolist()]
            width = max(one.shape[-1] for one in outputs)
            targets = [_classes(_row(labels, row), names, width) for row in rows.tolist()]
            for pair in zip(outputs, targets, strict=True):
                _checked(*pair, pair[0].shape[:1])
            pad = torch.nn.utils.rnn.pad_sequence
            yield pad([one.view(-1, width) for one in outputs], True), pad(targets, True, -1)
    else:
        for row in range(len(predictions)):
            shares, target = _tensor(_row(predictions, row)), _tensor(_row(labels, row))
            if shares.numel() == target.numel():
                shares = _shares(shares).logit(1e-7).view(1, -1, *shares.shape[-2:])
                yield shares, target.reshape(shares.shape)
            else:
                output, target = _checked(_log(shares), target, shares.shape[1:])
                yield output.flatten(1, -2)[None], target.flatten(0, -2)[None]


def _width(name: str, output: Tensor) -> int:
    width = output.shape[-1 if name == Tokens.name else 1]
    return max(width, 2) if name == Pixels.name else width


def _checked(output: Tensor, target: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    if target.shape != shape:
        raise ValueError(f"predictions {list(output.shape)} have labels {list(target.shape)}")
    return output, target


def _tags(rows: Any, width: int, names: list[str]) -> Tensor:
    """Multi-hot rows stay as they are. Anything else lists each row's tags."""
    try:
        if (values := _tensor(rows)).shape[1:] == (width,) and not (values > 1).any():
            return values
    except (TypeError, ValueError):
        pass
    target = torch.zeros(len(rows), width)
    for place, tags in enumerate(rows):
        target[place, [number_of(tag, names, width) for tag in tags]] = 1
    return target


def _classes(row: Any, names: list[str], width: int) -> Tensor:
    values = row.tolist() if hasattr(row, "tolist") else row
    unlabelled = [one is None or not (isinstance(one, str) or one >= 0) for one in values]
    numbers = [
        -1 if no else number_of(one, names, width)
        for one, no in zip(values, unlabelled, strict=True)
    ]
    return torch.tensor(numbers, dtype=torch.long)


def _shares(values: Tensor) -> Tensor:
    if ((values < 0) | (values > 1.001)).any():
        raise ValueError("some are not between 0 and 1. Of logits, pass their softmax or sigmoid")
    return values


def _log(shares: Tensor) -> Tensor:
    return _shares(shares).clamp(min=1e-30).log()


def _length(values: Any) -> int:
    return values.shape[0] if hasattr(values, "shape") else len(values)


def _row(values: Any, key: int | slice) -> Any:
    return getattr(values, "iloc", values)[key]


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return values.detach().cpu().float().numpy()
    if hasattr(values, "to_numpy") and getattr(values, "dtype", None) != np.dtype(object):
        return values.to_numpy(np.float32, na_value=np.nan)
    values = values.tolist() if hasattr(values, "iloc") else values
    return np.array(values.toarray() if hasattr(values, "toarray") else values, np.float32)


def _tensor(values: Any) -> Tensor:
    return torch.from_numpy(_array(values).copy())


def _size(values: Any) -> int:
    return prod(np.shape(values))
