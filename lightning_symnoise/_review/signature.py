"""Marks by which a report's data can be known again, without all its ids and labels."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import AnyReport, BaseReport, ids_at, judged
from lightning_symnoise._state import DatasetFingerprint

_REFERENCE_ROWS = 64


def with_source(report: AnyReport, source: DatasetFingerprint | None) -> AnyReport:
    """Keep a run's checksums of a few rows, where its ids are indices in the dataset."""
    if source is None or source.size is None or max(source.rows, default=0) >= len(report):
        return report
    inputs = {
        "rows": source.rows,
        "ids": ids_at(report, torch.tensor(source.rows, dtype=torch.long)),
        "sums": source.sums.nan_to_num().tolist(),
        "size": source.size,
        "batch": True,
    }
    return replace(report, _data={**report._data, "inputs": inputs})


def dataset_signature(report: BaseReport) -> dict[str, Any]:
    """The ``data`` of a fixes file."""
    ids, inputs = report.ids, report._data.get("inputs", {})
    noted = ids_at(report, torch.tensor(inputs.get("rows", []), dtype=torch.long))
    of_arrays = report.source in ("audit", "probabilities")
    return {
        **report._data,
        "numbered": isinstance(ids, Tensor),
        "counted": of_arrays and isinstance(ids, Tensor) and ids.equal(torch.arange(len(ids))),
        # The length of the dataset that the ids index, unless the user's own have replaced them.
        "size": inputs.get("size") if noted == inputs.get("ids") else None,
        "blank": int((report.labels < 0).sum()),
        "witnesses": _reference_rows(report),
    }


def _reference_rows(report: BaseReport) -> list[list[Any]]:
    """The least suspect row of each stretch, whose label no fix is likely to change."""
    usable = (judged(report) & ~report.flagged).nonzero()[:, 0]
    stretches = [part for part in usable.tensor_split(_REFERENCE_ROWS) if len(part)]
    rows = torch.tensor([int(part[report.score[part].argmin()]) for part in stretches]).long()
    named = zip(rows.tolist(), ids_at(report, rows), report.labels[rows].tolist(), strict=True)
    return [[row, str(name), label] for row, name, label in named]
