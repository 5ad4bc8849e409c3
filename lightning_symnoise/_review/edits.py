"""A person's answers on targets with parts, as the edits that they ask for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._report import BaseReport, is_same
from lightning_symnoise._review.answers import read_rows
from lightning_symnoise._tasks import Edits, Pixels, Regression, number_of


def read_edits(
    report: BaseReport, rows: Any, targets: Any
) -> tuple[Tensor, Tensor, dict[int, Edits]]:
    """Positions; 0 to keep each, 1 to edit it or -1 to drop it; and the edits by position."""
    positions = read_rows(report, rows)
    targets = targets.to_numpy() if hasattr(targets, "to_numpy") else targets
    if (
        isinstance(targets, str | Mapping)
        or not hasattr(targets, "__len__")
        or len(targets) != len(positions)
    ):
        raise ValueError(
            f"Expected one answer for each of these {len(positions):,} rows, in their order."
        )
    classes, edits = [], {}
    for row, answer in zip(positions.tolist(), targets, strict=True):
        if getattr(answer, "ndim", None) == 0:
            answer = answer.item()
        if answer is None or isinstance(answer, bool):
            classes.append(0 if answer else -1)
            continue
        try:
            edits[row] = _edits(report, row, answer)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The answer for row {row} is no target of this task: {error}."
            ) from None
        classes.append(int(bool(edits[row])))
    return positions, torch.tensor(classes, dtype=torch.long), edits


def _edits(report: BaseReport, row: int, answer: Any) -> Edits:
    assert report._parts is not None
    task, given, names = report._parts.task, report._parts.given(row), report.class_names or ()
    if isinstance(answer, Mapping) and not isinstance(task, Pixels):
        wanted = dict(_named(report, *pair) for pair in answer.items())
        if task.absent is None and (odd := wanted.keys() - given.keys()):
            raise ValueError(f"its part {min(odd)} has no label")
    else:
        wanted = task.wanted([answer] if isinstance(answer, str) else answer, given, names)
    kind = float if isinstance(task, Regression) else int
    now = {part: given.get(part, task.absent) for part in sorted(wanted)}
    return tuple(
        (part, kind(old), kind(wanted[part]))
        for part, old in now.items()
        if old is not None and not is_same(old, wanted[part])
    )


def _named(report: BaseReport, part: Any, value: Any) -> tuple[int, float]:
    assert report._parts is not None
    task, names = report._parts.task, report.class_names or ()
    if not task.names_parts:
        return int(part), number_of(value, names, task.width)
    if not np.isfinite(value) or (not isinstance(task, Regression) and value not in (0, 1)):
        raise ValueError(f"{part!r} cannot be {value!r}")
    return number_of(part, names, task.width), float(value)
