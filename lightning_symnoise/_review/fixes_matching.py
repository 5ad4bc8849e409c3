"""Between a report and a fixes file, which may come from an earlier report on the same data."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import AnyReport, BaseReport, class_name, ids_at, in_doubt, settled
from lightning_symnoise._review.calibration import with_answers
from lightning_symnoise._review.decisions import overrule
from lightning_symnoise._review.fixes_file import Decision, Fixes
from lightning_symnoise._review.signature import dataset_signature

# Between two reports, fixes of ours or of another file may have changed a few labels.
_MOST_CHANGED = 0.1


def decisions_of(report: BaseReport) -> Iterator[Decision]:
    rows, classes = settled(report)
    columns = rows, report.labels[rows], classes, torch.isin(rows, report.checked)
    values = zip(ids_at(report, rows), *(column.tolist() for column in columns), strict=True)
    for name, row, label, target, checked in values:
        action = "drop" if target < 0 else "keep" if target == label else "relabel"
        to = target if action == "relabel" else None
        yield Decision(row, str(name), label, action, to, checked)


def with_fixes(report: AnyReport, fixes: Fixes) -> AnyReport:
    _check_classes(report, fixes)
    same = fixes.fingerprint == report.fingerprint
    found = _in_place(report, fixes) if same else _by_id(report, fixes)
    # Keeping a missing label says nothing.
    found = [(row, one) for row, one in found if one.target >= 0 or one.action == "drop"]
    labels, doubted = report.labels.tolist(), in_doubt(report).tolist()
    asked = [(row, one) for row, one in found if one.spot_check and doubted[row]]
    # Once answers have been acted on, their rows are no longer a fair sample of the labels.
    fair = all(labels[row] == one.label for row, one in asked) and (
        same or len(asked) == sum(one.spot_check for one in fixes.decisions)
    )
    if asked and fair:
        report = with_answers(report, *_columns(asked))
        answered = {row for row, _ in asked}
        found = [(row, one) for row, one in found if row not in answered]
    return overrule(report, *_columns(found))


def _columns(found: Sequence[tuple[int, Decision]]) -> tuple[Tensor, Tensor]:
    rows, classes = [row for row, _ in found], [one.target for _, one in found]
    return torch.tensor(rows, dtype=torch.long), torch.tensor(classes, dtype=torch.long)


def _check_classes(report: BaseReport, fixes: Fixes) -> None:
    for ours, theirs in zip(report.class_names or (), fixes.class_names or (), strict=False):
        if ours != theirs:
            raise ValueError(
                f"The fixes are for other classes: their {theirs!r} is this report's {ours!r}."
            )
    for one in fixes.decisions:
        if one.target >= report.num_classes:
            raise ValueError(
                f"The fixes give row {one.id!r} class {one.target}, but this report has "
                f"{report.num_classes} classes."
            )


def _in_place(report: BaseReport, fixes: Fixes) -> list[tuple[int, Decision]]:
    names, labels = ids_at(report, torch.arange(len(report))), report.labels.tolist()
    for one in fixes.decisions:
        row = one.index
        if row >= len(report) or (str(names[row]), labels[row]) != (one.id, one.label):
            raise ValueError(
                f"The fixes are damaged: this report has no row {row} with id {one.id!r} and "
                f"label {one.label}."
            )
    return [(one.index, one) for one in fixes.decisions]


def _places(data: dict[str, Any], rows: int) -> Any:
    """Among how many rows the ids are places, if that is what they are."""
    return rows if data.get("counted") else data.get("size")


def _by_id(report: BaseReport, fixes: Fixes) -> list[tuple[int, Decision]]:
    """Rows may have been dropped, reordered or fixed since, but must be the same rows."""
    now, before = _places(dataset_signature(report), len(report)), _places(fixes.data, fixes.rows)
    if now and before and now < before:
        raise ValueError(
            f"The fixes name rows by their place among {before:,}, but this report's are places "
            f"among {now:,}. Drop rows with Relabelled or a Subset, or pass the earlier ids=."
        )
    places: dict[str, list[int]] = {one.id: [] for one in (*fixes.reference_rows, *fixes.decisions)}
    for row, name in enumerate(map(str, ids_at(report, torch.arange(len(report))))):
        if name in places:
            places[name].append(row)
    labels, shared = report.labels.tolist(), 0
    # An unreviewed fix of ours may have given a suspect any class, so suspects count only where
    # there are no reference rows.
    for group in (fixes.reference_rows, fixes.decisions):
        pairs = [(row, one) for one in group for row in places[one.id] if labels[row] >= 0]
        odd = [(row, one) for row, one in pairs if labels[row] not in (one.label, one.target)]
        if len(odd) > _MOST_CHANGED * len(pairs) and shared < 10:
            row, one = odd[0]
            raise ValueError(
                f"The fixes are for other data, or the rows were reordered: {len(odd):,} of "
                f"{len(pairs):,} rows compared have another label. Row {one.id!r} had "
                f"{class_name(report, one.label)!r}, and has {class_name(report, labels[row])!r}."
            )
        shared += len(pairs)
    if not shared:
        raise ValueError("The fixes are for other data: this report has none of their ids.")
    return [(row, one) for one in fixes.decisions for row in places[one.id]]
