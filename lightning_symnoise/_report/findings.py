"""What is wrong within the flagged rows."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import edits_of, ids_at, suspects
from lightning_symnoise._tasks import Regression

if TYPE_CHECKING:
    import pandas as pd


def findings(report: BaseReport) -> "pd.DataFrame":
    import pandas as pd

    rows, parts = suspects(report), report._parts
    if parts is None:
        table: dict[str, Any] = {"part": pd.array([None] * len(rows), "Int64")}
        columns = report.labels[rows], report.suggested[rows], report.score[rows]
    else:
        rows, numbers, *columns = _of_parts(report, rows)  # type: ignore[assignment]
        table = {"part": numbers.numpy()}
    for name, values in zip(("label", "suggested"), columns, strict=False):
        whole = parts is None or not isinstance(parts.task, Regression)
        table[name] = (
            pd.Series(values.numpy()).mask(values.numpy() < 0).astype("Int64")
            if whole
            else values.numpy()
        )
    table = {
        "index": rows.numpy(),
        "id": ids_at(report, rows),
        **table,
        "score": columns[2].numpy(),
    }
    frame = pd.DataFrame(table)
    if report.class_names is not None:
        named = ["part"] if parts is not None and parts.task.names_parts else ["label", "suggested"]
        for name in named:
            frame[f"{name}_name"] = frame[name].map(dict(enumerate(report.class_names)))
    return frame


def _of_parts(report: BaseReport, rows: Tensor) -> list[Tensor]:
    """In the order of ``rows``. A person's edits stand in for ours, and scores follow the row's."""
    parts = report._parts
    assert parts is not None
    edited = [row for row in report._edits if report.flagged[row]]
    ours = report.flagged.index_fill(0, torch.tensor(edited, dtype=torch.long), False)
    chosen = parts.suspect & ours[parts.rows]
    at = parts.rows[chosen].long()
    before = (report._uncalibrated or report).score[at].clamp(min=1e-30)
    score = (parts.score[chosen] / before).clamp(max=1) * report.score[at]
    found = torch.stack(
        [
            one.double()
            for one in (
                at,
                parts.parts[chosen],
                parts.labels[chosen],
                parts.suggested[chosen],
                score,
            )
        ],
        1,
    )
    theirs = [(row, *edit, 1.0) for row in edited for edit in edits_of(report, row)]
    found = torch.cat([found, torch.tensor(theirs, dtype=torch.float64).view(-1, 5)])
    ranks = torch.zeros(len(report), dtype=torch.long).index_put_((rows,), torch.arange(len(rows)))
    found = found[ranks[found[:, 0].long()].argsort(stable=True)]
    return [found[:, 0].long(), found[:, 1].long(), found[:, 2], found[:, 3], found[:, 4].float()]
