"""Adding to a report's record: by deciding in code, or from another record."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._files import PathLike
from lightning_symnoise._report import (
    AnyReport,
    BaseReport,
    Decision,
    Record,
    ids_at,
    merged,
    read_fields,
)
from lightning_symnoise._review.alignment import OtherDataError
from lightning_symnoise._review.answers import read_answers, read_rows
from lightning_symnoise._review.edits import read_edits
from lightning_symnoise._review.fixes_file import Fixes, is_report, read_fixes, released_uid
from lightning_symnoise._review.following import following
from lightning_symnoise._review.identity import identity_of, keys_of
from lightning_symnoise._review.matching import Labelled, Placed, place
from lightning_symnoise._review.standing import standing

if TYPE_CHECKING:
    import pandas as pd

IN_CODE = "c"  # how the uid of a decision made in Python starts


def calibrate(report: AnyReport, rows: Any, true_labels: Any, by: str | None = None) -> AnyReport:
    return _said(report, _entries(report, rows, true_labels, True), by)


def decide(report: AnyReport, rows: Any, labels: Any, by: str | None = None) -> AnyReport:
    # Trust in a class is a guess, which a decision on a row outranks.
    return _said(report, _entries(replace(report, trusted_classes=()), rows, labels, False), by)


def reopen(report: AnyReport, rows: Any, by: str | None = None) -> AnyReport:
    places = read_rows(report, rows)
    entries = entries_for(report, places, torch.full_like(places, -1), False)
    return _said(report, (one._replace(action="reopen") for one in entries), by)


def with_fixes(report: AnyReport, fixes: Fixes, check_inputs: bool = True) -> AnyReport:
    if not check_inputs:
        report = vouching(report, fixes.record.datasets)
    ours = Labelled.of(report)
    found = {one.decision for one in placed(fixes, ours)}
    return with_records(report, [_upgraded(fixes.record, report, ours, found)], ours)


def placed(fixes: Fixes, ours: Labelled) -> list[Placed]:
    """Raises `OtherDataError` unless one of the file's datasets is a version of this one."""
    found, refusals = place(fixes.record, ours)
    if len(refusals) < len(fixes.record.datasets):
        return found
    cause, theirs, split = (
        refusals[fixes.main],
        fixes.identity.data.get("split"),
        ours.data.get("split"),
    )
    other = bool(theirs and split and theirs != split)
    splits = f" They are of a {theirs} set, and this is a {split} set." * other
    message = f"The fixes are for other data.{splits} {cause}"
    raise OtherDataError(message, cause.by_inputs and not other)


def vouching(report: AnyReport, datasets: Iterable[str]) -> AnyReport:
    """Note that these datasets' ids name this report's rows, though no inputs show it."""
    vouched = sorted({*report._data.get("same_as", ()), *datasets})
    return replace(report, _data={**report._data, "same_as": vouched})


def open_fixes(path: PathLike) -> Fixes:
    """The record of a fixes file, or of a saved report."""
    return fixes_of(BaseReport(**read_fields(path))) if is_report(path) else read_fixes(path)


def fixes_of(report: BaseReport) -> Fixes:
    record, identity = record_of(report), identity_of(report)
    datasets = {**record.datasets, identity.dataset: identity}
    return Fixes(Record(datasets, record.decisions), identity.dataset)


def with_records(
    report: AnyReport, others: Iterable[Record], ours: Labelled | None = None
) -> AnyReport:
    record = merged([record_of(report), *others])
    return following(report, record, place(record, ours or Labelled.of(report))[0])


def record_of(report: BaseReport) -> Record:
    """A report that was saved without one, or built by hand, has its decisions in its columns."""
    if report._record is not None:
        return report._record
    if not len(report.checked) and not len(report.decided):
        return Record()
    identity, entries = identity_of(report), []
    last: dict[int, tuple[str, ...]] = {}
    for one in (
        *entries_for(report, report.checked, report.answers, True),
        *entries_for(report, report.decided, report.decisions, False),
    ):
        uid, earlier = released_uid(one, identity.fingerprint), last.get(one.index, ())
        entries.append(one._replace(uid=uid, replaces=earlier, dataset=identity.dataset))
        last[one.index] = (uid,)
    return Record({identity.dataset: identity}, tuple(entries))


def decision_log(report: BaseReport) -> "pd.DataFrame":
    import pandas as pd

    record = record_of(report)
    found = place(record, Labelled.of(report))[0]
    views = standing(record, found).views.values()
    rows, stands = {p.decision: p.row for p in found}, {p.decision for v in views for p in v}

    def line(one: Decision) -> tuple[Any, ...]:
        names = dict(enumerate(record.datasets[one.dataset].class_names or ()))
        label, to = (names.get(k, str(k)) if k >= 0 else None for k in (one.label, one.target))
        if report._parts is not None:
            listed = list(names.values())
            label, to = None, "; ".join(report._parts.task.describe(*e, listed) for e in one.edits)
        said = one.action, to, one.spot_check, one.by, one.time
        return rows.get(one), one.id, label, *said, one in stands

    columns = ["index", "id", "label", "action", "to", "spot_check", "by", "time", "stands"]
    table = pd.DataFrame(map(line, record.decisions), columns=columns).astype({"index": "Int64"})
    return table.assign(time=pd.to_datetime(table["time"], utc=True, format="ISO8601"))


def entries_for(
    report: BaseReport, rows: Tensor, classes: Tensor, asked: bool = False
) -> Iterator[Decision]:
    """A row's last class counts."""
    targets = dict(zip(rows.tolist(), classes.tolist(), strict=True))
    rows = torch.tensor(list(targets), dtype=torch.long)
    known = ids_at(report, rows), report.labels[rows].tolist(), keys_of(report, rows.numpy())
    for (row, target), name, label, (key, copy) in zip(targets.items(), *known, strict=True):
        action = "drop" if target < 0 else "keep" if target == label else "relabel"
        to = target if action == "relabel" else None
        yield Decision(row, str(name), label, action, to, asked, key=key, copy=copy)


def _entries(report: BaseReport, rows: Any, labels: Any, asked: bool) -> Iterable[Decision]:
    if report._parts is None:
        return entries_for(report, *read_answers(report, rows, labels), asked)
    positions, classes, edits = read_edits(report, rows, labels)
    entries = entries_for(report, positions, classes, asked)
    return [one._replace(edits=edits[one.index]) if one.to else one for one in entries]


def _said(report: AnyReport, entries: Iterable[Decision], by: str | None) -> AnyReport:
    """Each new entry replaces all that the report has on its row."""
    if by is not None and not isinstance(by, str):
        raise TypeError(f"by must be a person's name, not {by!r}.")
    record, ours, earlier = record_of(report), Labelled.of(report), defaultdict(list)
    assert ours.identity is not None
    for one in place(record, ours)[0]:
        earlier[one.row].append(one.decision.uid)
    time = datetime.now(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    batch, dataset = IN_CODE + uuid.uuid4().hex[:12], ours.identity.dataset
    signed = {"time": time, "by": (by or "").strip() or None, "dataset": dataset}
    added = tuple(
        one._replace(uid=f"{batch}.{one.index}", replaces=tuple(earlier[one.index]), **signed)  # type: ignore[arg-type]
        for one in entries
    )
    return with_records(report, [Record({dataset: ours.identity}, added)], ours)


def _upgraded(record: Record, report: BaseReport, ours: Labelled, found: set[Decision]) -> Record:
    """Decisions without keys, as of version 1, take this report's if its rows are theirs."""
    identity = ours.identity
    assert identity is not None
    same = {k for k, one in record.datasets.items() if one.fingerprint == identity.fingerprint}
    bare = [
        one for one in record.decisions if one.key is None and one.dataset in same and one in found
    ]
    keys = keys_of(report, np.array([one.index for one in bare], np.int64))
    known = {
        one: one._replace(key=key, copy=copy, dataset=identity.dataset)
        for one, (key, copy) in zip(bare, keys, strict=True)
        if key and record.datasets[one.dataset].class_names in (None, identity.class_names)
    }
    decisions = tuple(known.get(one, one) for one in record.decisions)
    return Record({**record.datasets, identity.dataset: identity}, decisions)
