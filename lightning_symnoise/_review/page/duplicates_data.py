"""The near-duplicates and outliers that the page lists besides the suspects."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._report import BaseReport, marks


def other_lists(report: BaseReport, most: int) -> dict[str, list[int]]:
    """At most so many positions of each kind, the gravest first. A group's rows are adjacent."""
    if report.duplicates is None or report.outlier_score is None:
        return {"duplicates": [], "outliers": []}
    masks, rows = marks(report), (report.duplicates >= 0).nonzero()[:, 0]
    groups = report.duplicates[rows]
    grave = [~masks[name][rows] for name in ("across_splits", "labels_differ") if name in masks]
    rows = rows[np.lexsort([one.numpy() for one in (groups, groups.bincount()[groups], *grave)])]
    outliers = masks["outlier"].nonzero()[:, 0]
    outliers = outliers[report.outlier_score[outliers].argsort(descending=True, stable=True)]
    return {"duplicates": rows[:most].tolist(), "outliers": outliers[:most].tolist()}


def list_sizes(report: BaseReport) -> dict[str, int]:
    """How many rows each list has in the whole report."""
    if report.duplicates is None:
        return {}
    outliers = marks(report).get("outlier", torch.zeros(0))
    return {"duplicates": int((report.duplicates >= 0).sum()), "outliers": int(outliers.sum())}


def add_marks(report: BaseReport, rows: list[dict[str, Any]]) -> None:
    """Each row gets only the keys that say something of it."""
    if report.duplicates is None or report.outlier_score is None:
        return
    positions = torch.tensor([row["index"] for row in rows], dtype=torch.long)

    def marked(mask: Tensor) -> list[dict[str, Any]]:
        return [rows[place] for place in mask[positions].nonzero()[:, 0].tolist()]

    for name, mask in marks(report).items():
        for row in marked(mask):
            score = round(float(report.outlier_score[row["index"]]), 2)
            row[name] = score if name == "outlier" else True
    for row in marked(report.duplicates >= 0):
        row["group"] = int(report.duplicates[row["index"]])
        if report._splits is not None and (split := int(report._splits[row["index"]])) >= 0:
            row["split"] = report._split_names[split]
