"""What is wrong within the flagged rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import edits_of, ids_at, suspects
from lightning_symnoise._tasks import Edit, Pixels, Regression, Task, Tokens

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
    if report.task == Pixels.name:  # both classes of a swap tell of it
        strongest = frame.sort_values("score", ascending=False, kind="stable")
        frame = strongest.drop_duplicates(["index", "label", "suggested"]).sort_index()
        frame = frame.reset_index(drop=True)
    if report.class_names is not None:
        named = ["part"] if parts is not None and parts.task.names_parts else ["label", "suggested"]
        for name in [*named, "label", "suggested"] if report.task == Pixels.name else named:
            frame[f"{name}_name"] = frame[name].map(dict(enumerate(report.class_names)))
    return frame


def kind_of_finding(task: Task, edit: Edit, names: Sequence[str]) -> str:
    """In words that the same mistake has in any row."""
    part, label, suggested = edit
    if isinstance(task, Regression):
        output = f"{names[part] if part < len(names) else f'output {part}'} " * (task.width > 1)
        return f"{output}too {'high' if label > suggested else 'low'}"
    words = task.describe(*edit, names)
    return words.partition(": ")[2] if isinstance(task, Tokens) else words


def commonest_findings(report: BaseReport, limit: int) -> list[tuple[str, int]]:
    """Kinds of finding, and how many of the flagged rows have each."""
    assert report._parts is not None
    task, names = report._parts.task, report.class_names or ()
    rows, parts, labels, suggested, _ = _of_parts(report, suspects(report))
    if isinstance(task, Regression):
        labels, suggested = (labels > suggested).double(), (labels <= suggested).double()
    parts = parts * (not isinstance(task, Tokens | Pixels))
    found = torch.stack([rows.double(), parts.double(), labels, suggested], 1).numpy()
    kinds, counts = np.unique(np.unique(found, axis=0)[:, 1:], axis=0, return_counts=True)
    top = np.argsort(-counts, kind="stable")[:limit]
    return [
        (kind_of_finding(task, (int(part), label, other), names), count)
        for (part, label, other), count in zip(kinds[top], counts[top].tolist(), strict=True)
    ]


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
