"""What a report says of near-duplicates and outliers, and what outliers change in its actions."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_symnoise._neighbours import DOUBTFUL, JUNK, OUTLIER
from lightning_symnoise._report.base import AnyReport, BaseReport
from lightning_symnoise._report.types import Action
from lightning_symnoise._tasks import MultiLabel


def marks(report: BaseReport) -> dict[str, Tensor]:
    """``[N]`` masks by the names of their columns, of those that apply to the report."""
    found = {}
    if (groups := report.duplicates) is not None:
        if (labels := _comparable_labels(report)) is not None:
            found["labels_differ"] = _differing(groups, labels)
        if report._splits is not None:
            found["across_splits"] = _differing(groups, report._splits)
    if report.outlier_score is not None:
        found["outlier"] = report.outlier_score >= OUTLIER
    return found


def feature_columns(report: BaseReport) -> dict[str, Tensor]:
    """The columns that features add to a table of the report, in their order."""
    if report.duplicates is None or report.outlier_score is None:
        return {}
    return {"duplicates": report.duplicates, **marks(report), "outlier_score": report.outlier_score}


def screened(report: AnyReport, spared: Tensor | None = None) -> AnyReport:
    """With junk dropped and no outlier relabelled, but for the ``spared`` positions."""
    if report._junk is None:
        return report
    junk = report._junk if spared is None else report._junk.index_fill(0, spared, 0)
    dropped, unsure = junk == JUNK, (junk == DOUBTFUL) & (report.action == Action.RELABEL)
    return replace(
        report,
        flagged=report.flagged | dropped,
        action=report.action.masked_fill(unsure, Action.REVIEW).masked_fill(dropped, Action.DROP),
        suggested=report.suggested.masked_fill(dropped, -1),
        mass=report.mass.masked_fill(dropped, 0),
    )


def _differing(groups: Tensor, values: Tensor) -> Tensor:
    """The rows of each group that holds several values, besides -1."""
    known = (groups >= 0) & (values >= 0)
    present = torch.stack([groups[known], values[known]], 1).unique(dim=0)[:, 0]
    return (present.bincount(minlength=int(groups.max()) + 2) > 1)[groups]


def _comparable_labels(report: BaseReport) -> Tensor | None:
    """Classes, or a hash of each set of tags. Two measurements of one thing may both be right."""
    if (parts := report._parts) is None:
        return report.labels
    if not isinstance(parts.task, MultiLabel):
        return None
    keys = torch.randint(2**40, (parts.task.width,), generator=torch.Generator().manual_seed(0))
    return report.labels.index_add(0, parts.rows, keys[parts.parts] * (parts.labels > 0.5))
