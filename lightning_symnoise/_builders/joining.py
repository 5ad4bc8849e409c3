"""Reports on parts of one dataset, such as k folds, laid over the same rows and classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import Content, Digests, reference_rows
from lightning_symnoise._report import BaseReport, Scored, kind_of_ids, scores_of, split_of
from lightning_symnoise._review import Rows, align, identity_of, unreviewed
from lightning_symnoise._state import Ids, ids_from_array, ids_to_array

_ONLY = "Only runs on one dataset can be pooled, but run"
_ADVICE = "Make each fold a Subset of one dataset, or give its rows their ids with ids=."
# For a row that a run did not cover.
_ABSENT = {
    **dict.fromkeys(["labels", "suggested", "top_classes"], -1),
    **dict.fromkeys(["flagged", "score", "action", "seen", "mass", "top_weights"], 0),
}
_ABSENT_FEATURES = {"duplicates": -1, "outlier_score": 0, "_junk": 0, "_splits": -1}


class Joined(NamedTuple):
    """``runs`` all have these labels' rows, and hold no decisions. The rest is a report's."""

    runs: list[BaseReport]
    labels: Tensor
    class_names: tuple[str, ...] | None
    data: dict[str, Any]
    content: Content | None
    samples: Any


def join(reports: Sequence[BaseReport]) -> Joined:
    ids, places = _union(reports)
    _check_one_dataset(reports, places)
    names = list(dict.fromkeys(name for one in reports for name in one.class_names or ()))
    runs = [
        _over(unreviewed(one), ids, rows, names) for one, rows in zip(reports, places, strict=True)
    ]
    labels, seen = runs[0].labels, runs[0].seen
    for number, run in enumerate(runs[1:], 1):
        if changed := int((seen & run.seen & (labels != run.labels)).sum()):
            raise ValueError(
                f"{_ONLY} {number} gives {changed:,} rows another label than the runs before it. "
                f"{_ADVICE}"
            )
        labels, seen = torch.where(seen, labels, run.labels), seen | run.seen
    parts = list(zip(reports, places, strict=True))
    content, samples = _content(parts, ids, labels), _samples(parts, len(ids))
    return Joined(runs, labels, tuple(names) or None, _data(reports, len(ids)), content, samples)


def _union(reports: Sequence[BaseReport]) -> tuple[Ids, list[Tensor]]:
    """All ids, sorted unless every run has the same, and where each run's rows are among them."""
    arrays = [ids_to_array(one.ids) for one in reports]
    for number, report in enumerate(reports):
        if type(report.ids) is not type(reports[0].ids):
            raise ValueError(
                f"{_ONLY} {number} has other rows than run 0, or names them otherwise. {_ADVICE}"
            )
    if all(np.array_equal(one, arrays[0]) for one in arrays):
        return reports[0].ids, [torch.arange(len(arrays[0]))] * len(reports)
    ids, places = np.unique(np.concatenate(arrays), return_inverse=True)
    return ids_from_array(ids), list(torch.from_numpy(places).split(list(map(len, reports))))


def _check_one_dataset(reports: Sequence[BaseReport], places: Sequence[Tensor]) -> None:
    first = identity_of(reports[0])
    for number, report in enumerate(reports[1:], 1):
        theirs, data = first.data, identity_of(report).data
        kinds, sizes = {theirs["ids"], data["ids"]}, {theirs["size"], data["size"]} - {None}
        shared = bool(torch.isin(places[number], places[0]).any())
        if "position" in kinds:
            other = len(report) != first.rows and kinds == {"position"}
        else:
            other = len(sizes) > 1 or (kinds == {"own", "dataset"} and not shared)
        if not other and shared and "own" not in kinds:
            alignment = align(first, Rows(report.ids, report._content, data | {"split": None}))
            # Runs on other features of the same rows are worth pooling, and share their labels.
            unrelated = alignment.proof == "differ" and not (
                data["varied_labels"] and report.source == "audit"
            )
            other = unrelated or not alignment.ids_hold
        elif not other and kinds == {"dataset"}:
            other = len({theirs.get("whole"), data.get("whole")} - {None}) > 1
        if other:
            raise ValueError(f"{_ONLY} {number} has other rows than run 0 under its ids. {_ADVICE}")


def _over(report: BaseReport, ids: Ids, rows: Tensor, names: list[str]) -> BaseReport:
    """The same verdict, on all the rows and in the joint classes' numbers."""
    own = [names.index(name) for name in report.class_names or ()]
    numbers = torch.tensor([*own, *range(len(own), report.num_classes), -1])

    def spread(column: Tensor, absent: int) -> Tensor:
        column = numbers[column].to(column.dtype) if absent < 0 else column
        return column.new_full((len(ids), *column.shape[1:]), absent).index_put((rows,), column)

    columns: dict[str, Any] = {k: spread(getattr(report, k), one) for k, one in _ABSENT.items()}
    for name, absent in _ABSENT_FEATURES.items():
        if (column := getattr(report, name)) is not None:
            columns[name] = column.new_full((len(ids),), absent).index_put((rows,), column)
    other, share, ends = Scored.of(scores_of(report))
    return replace(
        report,
        **columns,
        ids=ids,
        num_classes=max(len(names), report.num_classes),
        trusted_classes=tuple(numbers[list(report.trusted_classes)].tolist()),
        conflicts=None,
        _scored=Scored(spread(other, -1), spread(share, 0), ends),
    )


def _data(reports: Sequence[BaseReport], rows: int) -> dict[str, Any]:
    data = {key: value for one in reports for key, value in one._data.items()}
    if any(len(one) != rows or one.fingerprint != reports[0].fingerprint for one in reports):
        data.pop("inputs", None)  # they go by position
    splits, kinds = {split_of(one) for one in reports}, {kind_of_ids(one) for one in reports}
    kind = next((one for one in ("own", "dataset", "position") if one in kinds), None)
    return data | {"split": splits.pop() if len(splits) == 1 else None, "ids": kind}


def _content(parts: list[tuple[BaseReport, Tensor]], ids: Ids, labels: Tensor) -> Content | None:
    """From the runs that saw the inputs in the same form as the first."""
    known = [(one._content, rows.numpy()) for one, rows in parts if one._content is not None]
    known = [pair for pair in known if pair[0].checksums.keys() == known[0][0].checksums.keys()]
    if not known:
        return None
    owner, inner = _owners([rows for _, rows in known], len(ids))
    names = known[0][0].checksums

    def read(rows: np.ndarray) -> Digests:
        found = Digests(
            np.zeros(len(rows), np.int64), {k: np.full(len(rows), np.nan) for k in names}
        )
        for number, (content, _) in enumerate(known):
            own = owner[rows] == number
            found.keys[own] = content.keys_at(inner[rows[own]])
            for name, values in content.checksums_at(inner[rows[own]]).items():
                found.checksums[name][own] = values
        return found

    joint = Content.of(read, len(ids), reference_rows(ids, labels))
    for content, rows in reversed(known) if joint else ():
        joint.keys[rows[content.keys != 0]] = content.keys[content.keys != 0]  # type: ignore[union-attr]
    return joint


def _samples(parts: list[tuple[BaseReport, Tensor]], size: int) -> Any:
    shown = [(one._samples, rows.numpy()) for one, rows in parts if one._samples is not None]
    if not shown:
        return None
    owner, inner = _owners([rows for _, rows in shown], size)
    return lambda row: None if owner[row] < 0 else shown[owner[row]][0](int(inner[row]))


def _owners(places: list[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the first run that has it or -1, and its position there."""
    owner, inner = np.full(size, -1), np.zeros(size, np.int64)
    for number, rows in reversed(list(enumerate(places))):
        owner[rows], inner[rows] = number, np.arange(len(rows))
    return owner, inner
