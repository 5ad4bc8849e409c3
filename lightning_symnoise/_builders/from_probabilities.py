"""The report of predictions for rows that a model never saw."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.prediction_history import with_models
from lightning_symnoise._datasets import encode, frame_index, row_ids
from lightning_symnoise._diagnostics import Advice, diagnose
from lightning_symnoise._maths import row_chunks, usual_torch
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Evidence, Predictions, judge

_ADVICE = Advice(
    to_learn="Check that rows and labels are in the same order, or use better features.",
    to_narrow="Better features or a better model would narrow it.",
)


@usual_torch()
def from_probabilities(
    probabilities: Any,
    labels: Any,
    *,
    ids: Any = None,
    class_names: Iterable[Any] | None = None,
    trusted_classes: Iterable[int | str] = (),
) -> BaseReport:
    table = _table(probabilities)
    rows, classes = table.shape
    encoded = encode(labels, _column_names(probabilities) if class_names is None else class_names)
    given, names = encoded.labels, encoded.names
    if len(given) != rows:
        raise ValueError(f"There are {rows:,} rows of probabilities for {len(given):,} labels.")
    if names is not None and len(names) != classes:
        raise ValueError(
            f"There are {classes} columns of probabilities for {len(names)} class names. Pass "
            "class_names with one name for each column, in their order."
        )
    if given.max() >= classes:
        raise ValueError(
            f"There is a label {int(given.max())}, but only {classes} columns of probabilities. "
            "Column k must belong to class k, counting from 0, unless class_names gives each "
            "column's class."
        )
    parts = [
        Predictions.of(_checked(table[chunk].float().cpu(), chunk.start), given[chunk])
        for chunk in row_chunks(rows, classes)
    ]
    predictions, trusted = Predictions.join(parts), encoded.trusted(trusted_classes, classes)
    del parts
    report = from_held_out(
        Evidence(given, classes, [predictions], trusted=trusted),
        ids=row_ids(ids, rows),
        seen=predictions.known,
        class_names=names,
        source="probabilities",
    )
    return replace(report, _index=frame_index(labels, probabilities))


@usual_torch()
def from_held_out(
    evidence: Evidence,
    *,
    ids: Tensor | list[str],
    seen: Tensor,
    class_names: Sequence[str] | None,
    source: str,
    notes: Iterable[tuple[str, str]] = (),
) -> BaseReport:
    verdict = judge(evidence)
    report = assemble(
        verdict,
        [*diagnose(verdict, evidence.labels, class_names, _ADVICE), *notes],
        ids=ids,
        labels=evidence.labels,
        seen=seen,
        num_classes=evidence.num_classes,
        class_names=class_names,
        source=source,
        trusted_classes=evidence.trusted,
    )
    return with_models(report, evidence.held_out)


def _column_names(probabilities: Any) -> list[Any] | None:
    """The classes that a data frame's header names. Read from a file, its numbers are text."""
    header = list(getattr(probabilities, "columns", ()))
    names = [int(one) if str(one).removeprefix("-").isdecimal() else one for one in header]
    if len(names) < 2 or names == list(range(len(names))):
        return None
    return names if list(map(str, names)) == list(map(str, header)) else header


def _table(probabilities: Any) -> Tensor:
    import pandas as pd

    if not isinstance(probabilities, Tensor):
        try:
            if isinstance(probabilities, pd.DataFrame | pd.Series):
                probabilities = probabilities.to_numpy(np.float32, na_value=np.nan)
            probabilities = torch.from_numpy(np.require(probabilities, np.float32, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise TypeError(f"Expected probabilities [N, K], all numbers ({error}).") from error
    if not probabilities.numel():
        raise ValueError(f"There are no probabilities: the shape is {list(probabilities.shape)}.")
    table = probabilities.detach()
    if table.ndim == 1 or table.shape[1:] == (1,):
        return torch.stack([1 - table.flatten().float(), table.flatten().float()], 1)
    if table.ndim != 2:
        raise ValueError(f"Expected probabilities [N, K], but got shape {list(table.shape)}.")
    return table


def _checked(part: Tensor, start: int) -> Tensor:
    """A row of NaN has no prediction, and becomes zeros."""
    missing = part.isnan().all(1, keepdim=True)
    part, sums = part.masked_fill(missing, 0), part.sum(1, keepdim=True)
    sound = missing | (((sums - 1).abs() < 0.05) & (part >= 0).all(1, keepdim=True))
    if not sound.all():
        row = int((~sound).nonzero()[0, 0])
        raise ValueError(
            f"Expected probabilities from 0 to 1 that add up to 1, but row {start + row} starts "
            f"with {[round(p, 3) for p in part[row, :4].tolist()]} and adds up to "
            f"{float(sums[row]):.3g}. Of logits, pass their softmax or sigmoid."
        )
    return part / sums.nan_to_num(1.0)
