"""A report's rows in the order and the words in which people read them."""

from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._maths import stable_argsort
from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.types import Action
from lightning_symnoise._tasks import Edits, name_of


def ranking(report: BaseReport) -> Tensor:
    """The positions of all rows, most suspect first. Ties keep the dataset's order."""
    return stable_argsort(report.score, descending=True)


def suspects(report: BaseReport) -> Tensor:
    """The positions of the flagged rows, most suspect first."""
    return by_score(report, report.flagged)


def by_score(report: BaseReport, chosen: Tensor) -> Tensor:
    """The positions that a mask chooses, in the order of `ranking`."""
    rows = chosen.nonzero()[:, 0]
    return rows[stable_argsort(report.score[rows], descending=True)]


def judged(report: BaseReport) -> Tensor:
    """A mask of the rows that have a verdict: those that were seen and have a label."""
    return report.seen & (report.labels >= 0)


def in_doubt(report: BaseReport) -> Tensor:
    """A mask of the judged rows whose label is not trusted."""
    trusted = torch.tensor(report.trusted_classes, dtype=torch.long)
    return judged(report) & ~torch.isin(report.labels, trusted)


def settled(report: BaseReport) -> tuple[Tensor, Tensor]:
    """The rows that are checked or decided and not disputed, and the class of each; -1 for none."""
    ordered, order = torch.cat([report.checked, report.decided]).sort(stable=True)
    rows, counts = ordered.unique_consecutive(return_counts=True)
    classes = torch.cat([report.answers, report.decisions])[order[counts.cumsum(0) - 1]]
    agreed = ~torch.isin(rows, report.disputed)
    return rows[agreed], classes[agreed]


def ids_at(report: BaseReport, rows: Tensor) -> list[int] | list[str]:
    if isinstance(report.ids, Tensor):
        return report.ids[rows].tolist()
    return [report.ids[row] for row in rows.tolist()]


def class_name(report: BaseReport, number: int) -> str:
    """A class's name, or its number where it has none. A missing label gives the empty string."""
    return "" if number < 0 else name_of(number, report.class_names or ())


def edits_of(report: BaseReport, row: int) -> Edits:
    """A person's, or else ours."""
    assert report._parts is not None
    return report._edits.get(row) or report._parts.proposed(row)


def described(report: BaseReport, rows: Tensor) -> list[str]:
    """What is wrong with each row of a report on parts; nothing for one that is not flagged."""
    assert report._parts is not None
    describe, names = report._parts.task.describe, report.class_names or ()
    return [
        "; ".join(dict.fromkeys(describe(*edit, names) for edit in edits_of(report, row)))
        if flagged
        else ""
        for row, flagged in zip(rows.tolist(), report.flagged[rows].tolist(), strict=True)
    ]


def columns(report: BaseReport, rows: Tensor) -> dict[str, list[Any]]:
    """Some rows' verdicts as plain values by column name, with ``None`` for a missing class."""
    classes = {"label": report.labels[rows].tolist(), "suggested": report.suggested[rows].tolist()}
    actions = [action.name.lower() for action in Action]
    table = {
        "index": rows.tolist(),
        "id": ids_at(report, rows),
        **{key: [k if k >= 0 else None for k in numbers] for key, numbers in classes.items()},
        "score": report.score[rows].tolist(),
        "flagged": report.flagged[rows].tolist(),
        "action": [actions[code] for code in report.action[rows].tolist()],
    }
    if report._parts is not None:
        del table["label"], table["suggested"]
        table["findings"] = described(report, rows)
    elif report.class_names is not None:
        for key, numbers in classes.items():
            names = {k: class_name(report, k) for k in set(numbers)}
            table[f"{key}_name"] = [names[k] for k in numbers]
    if report.conflicts is not None:
        table["conflict"] = [k if k >= 0 else None for k in report.conflicts[rows].tolist()]
    return table


def clip(text: object, width: int) -> str:
    """Users' text on one printable line. A long one keeps its end, where paths differ."""
    line = "".join(char if char.isprintable() else " " for char in str(text))
    half = (width - 3) // 2
    return line if len(line) <= width else f"{line[:half]}...{line[-half:]}"
