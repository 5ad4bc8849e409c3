"""Which rows a report is on, and what its ids mean."""

import torch
from torch import Tensor

from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import clip

_SPLITS = {"crt": "training", "hst": "training", "validation": "validation", "test": "test"}


def split_of(report: BaseReport) -> str | None:
    return report._data.get("split", _SPLITS.get(report.source))


def kind_of_ids(report: BaseReport) -> str | None:
    """One of "own", "dataset", "node" and "position"; None if a saved report does not say."""
    ids, inputs = report.ids, report._data.get("inputs", {})
    if not isinstance(ids, Tensor):
        return "own"
    if report.source in ("audit", "probabilities"):
        return "position" if ids.equal(torch.arange(len(ids))) else "own"
    if "ids" in report._data or "size" not in inputs:
        return report._data.get("ids")
    return "dataset" if ids[inputs["rows"]].tolist() == inputs["ids"] else "own"


def rows_line(report: BaseReport) -> str:
    """One sentence on the split and the ids."""
    split, data = split_of(report), report._data
    if "table" in data:
        whole, counted = "The audited data", "row numbers, from 0 after the header"
    else:
        whole = f"The {split} set" if split else "The rows that you passed"
        counted = "their positions, from 0"
    size = f" of {data['size']:,} rows" if data.get("size") else ""
    meaning = {
        "own": f"from {clip(data['id_field'], 40)!r}" if data.get("id_field") else "your own",
        "position": counted,
        "node": "node numbers in the graph",
        "dataset": f"indices in the loader's dataset{size}, under any Subsets. If a library "
        "split or shuffled your table, they are not its row numbers",
        None: "indices in the loader's dataset, unless you gave your own",
    }[kind_of_ids(report)]
    return f"{whole}; ids are {meaning}."


def disputed_line(count: int) -> str:
    return f"People disagree on {_rows(count)}. Nothing is applied there until someone decides."


def missed_line(count: int) -> str:
    return f"Proposals for {_rows(count)} did not apply, as the row is gone or has changed."


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def unapplied_line(count: int) -> str:
    return (
        f"Decisions on {_rows(count)} did not apply, as the row or the class "
        "is not in this data. They stay in the record."
    )
