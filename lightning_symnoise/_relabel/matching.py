"""Matching a dataset's rows to a plan's, and refusing a set that is not the one judged."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset

from lightning_symnoise._datasets import class_names, resolve
from lightning_symnoise._relabel.following import Finder
from lightning_symnoise._relabel.inputs import ADVICE, compare_inputs
from lightning_symnoise._relabel.label_field import NO_CLASS, LabelField, has_fields, keys, plain
from lightning_symnoise._relabel.plan import FixPlan
from lightning_symnoise._report import fingerprint
from lightning_symnoise._review import (
    Alignment,
    Classes,
    OtherDataError,
    References,
    Rows,
    witnesses,
)

PROBES = 48
_ANY = 2**62  # a dataset does not say how many classes it has


class Match(NamedTuple):
    """How a plan fits a dataset.

    Attributes:
        entries: For each of the dataset's rows, its entry in the plan or -1.
        column: All labels, if at hand.
        classes: From the plan's class numbers to the dataset's.
        labels: The labels that the dataset's rows have, where the plan knows them; -1 elsewhere.
        transformed: Whether the inputs have been scaled, say, since the report.
    """

    entries: np.ndarray
    field: LabelField
    column: Any
    classes: Classes
    labels: np.ndarray
    transformed: bool = False


def match(finder: Finder, plan: FixPlan, key: Any) -> Match:
    dataset, refusals = finder.dataset, []
    if not len(dataset):
        raise OtherDataError("It is empty.")
    if (alignment := finder.alignment(plan.identity)) is not None:
        found = _followed(finder, plan, alignment, key)
        return found._replace(transformed=alignment.proof == "checksums")
    for entries, in_order in orders(dataset, plan):
        try:
            found = _checked(finder, plan, entries, key)
            if in_order:
                _check_fingerprint(dataset, plan, found)
            if finder.check_inputs:
                compare_inputs(dataset, plan, entries)
            return found
        except _MismatchError as error:
            refusals.append(str(error))
    size = f"It has {len(dataset):,} rows, and the report has {plan.identity.rows:,}."
    alike = refusals and len(dataset) == plan.identity.rows
    raise OtherDataError(f"{refusals[0] if alike else ' '.join([size, *refusals])} {ADVICE}")


def by_row(entries: np.ndarray, values: np.ndarray, otherwise: float) -> np.ndarray:
    """A column of the plan, in the dataset's order."""
    return np.append(values, np.array(otherwise, values.dtype))[entries]


class _MismatchError(Exception):
    pass


def _followed(finder: Finder, plan: FixPlan, alignment: Alignment, key: Any) -> Match:
    """The rows are known, so labels may differ: some may have been fixed, or classes merged."""
    dataset, wanted = finder.dataset, plan.rows
    marked = References.of(witnesses(plan.identity, (one.decision for one in plan.decisions)))
    rows = alignment.find(marked)
    known = (rows >= 0) & (marked.labels >= 0)
    if not known.any():
        rows, marked = alignment.find(wanted), wanted
        known = (rows >= 0) & (marked.labels >= 0)
    if not known.any():
        raise OtherDataError("It has none of the report's rows.")
    whole = resolve(dataset)[0]
    classes = Classes(plan.identity.class_names, class_names(whole, _ANY), _ANY)
    entries = entries_of(dataset, alignment.find(wanted))
    expected = classes.of(by_row(entries, wanted.labels, -1))
    probes = rows[known][: 4 * PROBES]
    samples = {row: dataset[row] for row in {*probes.tolist(), *_probes(plan, entries, expected)}}
    expected[probes] = classes.of(marked.labels[known][: len(probes)])
    field, _ = _best_field(dataset, samples, key, expected, plan)
    if field.classes is not None:  # the labels are names, numbered as in the plan
        classes = Classes(plan.identity.class_names, plan.identity.class_names, _ANY)
    column = finder.column(field, samples)
    labels_at = partial(finder.labels_at, field, column)
    now = field.numbers([samples[row][field.key] for row in probes.tolist()])
    classes.learn(marked.labels[known][: len(probes)], now, lenient=alignment.proven)

    before = classes.of(wanted.labels)
    rows = alignment.find(wanted._replace(labels=before), labels_at).copy()
    copies = [one for one in plan.decisions if one.decision.copy and rows[one.row] >= 0]
    at = np.array([one.row for one in copies], np.int64)
    targets = classes.of(np.array([one.target for one in copies], np.int64))
    decisions = (one.decision for one in copies)
    other = map(alignment.is_another_copy, decisions, before[at], targets, labels_at(rows[at]))
    # One of a row's decisions that fits is enough, as an earlier one may have been replaced.
    rows[np.setdiff1d(at, at[~np.fromiter(other, bool)])] = -1
    entries = entries_of(dataset, rows)
    labels = classes.of(by_row(entries, wanted.labels, -1))
    asked = (entries >= 0) & (labels != -1)
    if column is None and all(
        field.number(one[field.key]) == labels[r] or not asked[r] for r, one in samples.items()
    ):
        return Match(entries, field, column, classes, labels)  # the rest is checked as it is served
    if column is None:
        labels[:] = -1
        asked &= _changed(plan, entries)
    labels[asked] = labels_at(asked.nonzero()[0])
    return Match(entries, field, column, classes, labels)


def entries_of(dataset: Any, rows: np.ndarray) -> np.ndarray:
    """From each entry's row to each row's entry. A row that a Subset repeats has it each time."""
    own = resolve(dataset)[1].numpy()
    entries = np.full(own.max() + 1, -1)
    entries[own[rows[rows >= 0]]] = (rows >= 0).nonzero()[0]
    return entries[own]


def _changed(plan: FixPlan, entries: np.ndarray) -> np.ndarray:
    changed = (plan.targets >= 0) | (plan.weights < 1)
    changed[[one.row for one in plan.decisions]] = True
    return by_row(entries, changed, False)


def orders(dataset: Any, plan: FixPlan) -> Iterator[tuple[np.ndarray, bool]]:
    """The set that was judged goes by position, and the whole set under its Subsets by id."""
    base, ids = resolve(dataset)
    data, rows, positions, named = (
        plan.identity.data,
        plan.identity.rows,
        plan.rows.positions,
        plan.indices,
    )
    own, size, counted = ids.numpy(), data.get("size"), data.get("ids") == "position"
    # Only labels in no simple order can show that the old rows of a larger set have not moved.
    grows = data.get("varied_labels", True)
    # Otherwise the ids are the user's own, or only count rows.
    indices = named is not None and size == len(base) and not counted
    if len(dataset) == rows or (
        len(dataset) > rows and grows and data.get("ids") in ("position", "own")
    ):
        same = named is not None and np.array_equal(own[positions], named)
        if same or not indices:
            entries = np.full(len(own), -1)
            entries[positions] = np.arange(len(positions))
            yield entries, len(dataset) == rows
        if same:
            return
    whole = size in (None, len(base)) or (grows and len(base) > size)
    whole = whole and not counted and (np.diff(own) > 0).all()
    reordered = isinstance(dataset, Subset) and len(dataset) == rows
    if named is not None and whole and not reordered and np.isin(named, own).all():
        entries = np.full(len(own), -1)
        # A Subset may repeat a row; the entry that asks for a change comes last, and so counts.
        changed = _changed(plan, np.arange(len(named)))
        order = np.lexsort([-plan.weights, changed, plan.rows.labels >= 0])
        entries[own.searchsorted(named[order])] = order
        yield entries, False
    elif named is not None and data.get("ids") == "dataset" and grows and len(base) >= (size or 0):
        yield (
            entries_of(dataset, Rows(ids, None, {}).with_ids(plan.rows._replace(ids=named))),
            False,
        )


def _checked(finder: Finder, plan: FixPlan, entries: np.ndarray, key: Any) -> Match:
    """Only the labels show that these are the rows, so every one must fit."""
    dataset, labels = finder.dataset, by_row(entries, plan.rows.labels, -1)
    if len(plan.rows.labels) and not (entries >= 0).any():
        raise _MismatchError("It has none of the report's rows.")
    samples = {row: dataset[row] for row in _probes(plan, entries, labels) or [0]}
    field, odd = _best_field(dataset, samples, key, labels, plan)
    if odd:
        raise _mismatch(odd, len(samples), samples[odd[0]][field.key], labels, plan)
    column, known = finder.column(field, samples), (labels >= 0).nonzero()[0]
    if column is not None and (
        odd := known[field.numbers(column)[known] != labels[known]].tolist()
    ):
        if field.number(label := dataset[odd[0]][field.key]) != labels[odd[0]]:
            raise _mismatch(odd, len(known), label, labels, plan)
        column = None
    return Match(entries, field, column, Classes(None, None, _ANY), labels)


def _probes(plan: FixPlan, entries: np.ndarray, labels: np.ndarray) -> list[int]:
    """Suspects tell the judged labels from a second, cleaner column."""
    known = (labels >= 0).nonzero()[0]
    suspect = (plan.targets >= 0) | (plan.weights < 0.5)
    suspect[[one.row for one in plan.decisions if one.decision.action != "keep"]] = True
    suspects = known[by_row(entries, suspect, False)[known]]
    return np.union1d(spread(known, PROBES), spread(suspects, PROBES // 3)).tolist()


def _best_field(
    dataset: Any, samples: dict[int, Any], key: Any, labels: np.ndarray, plan: FixPlan
) -> tuple[LabelField, list[int]]:
    """The reading of a sample's label that fits most of them, and the rows that it does not."""
    first = next(iter(samples.values()))
    candidates = [checked_key(first, key)] if key is not None else keys(first)
    misfits, rows = [], [row for row in samples if labels[row] >= 0]
    for field in (one for k in candidates for one in _readings(dataset, samples, k, labels, plan)):
        odd = [row for row in rows if field.number(samples[row][field.key]) != labels[row]]
        if not odd:
            return field, odd
        misfits.append((field, odd))
    if not misfits:
        raise ValueError(
            f"None of the fields {candidates} of this dataset's samples holds a class. Name the "
            "one that does with label=."
        )
    return min(misfits, key=lambda misfit: len(misfit[1]))


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.int64)]


def checked_key(sample: Any, key: Any) -> Any:
    fields = keys(sample)
    if not has_fields(sample):
        places = {name: place for place, name in enumerate(getattr(sample, "_fields", ()))}
        key = (places | {place - len(fields): place for place in fields}).get(key, key)
    if key not in fields:
        raise ValueError(f"label={key!r} is not among the samples' fields, {fields}.")
    return key


def _readings(
    dataset: Any, samples: dict[int, Any], key: Any, labels: np.ndarray, plan: FixPlan
) -> Iterator[LabelField]:
    """The ways in which one field could stand for classes."""
    values = [plain(sample[key]) for sample in samples.values()]
    ways = [LabelField(key)]
    if names := plan.identity.class_names:
        ways.append(LabelField(key, {name: k for k, name in enumerate(names)}))
    elif all(isinstance(one, str) for one in values):
        # A collate function turned the names into numbers, so one row of each class tells how.
        classes, rows = np.unique(labels, return_index=True)
        pairs = zip(classes.tolist(), rows.tolist(), strict=True)
        ways.append(LabelField(key, {plain(dataset[r][key]): k for k, r in pairs if k >= 0}))
    return (way for way in ways if any(way.number(one) != NO_CLASS for one in values))


def _mismatch(
    odd: list[int], compared: int, label: Any, labels: np.ndarray, plan: FixPlan
) -> _MismatchError:
    number, names = int(labels[odd[0]]), plan.identity.class_names or ()
    expected = f"class {number}" + (f" ({names[number]!r})" if number < len(names) else "")
    return _MismatchError(
        f"{len(odd):,} of {compared:,} rows compared have another label: row {odd[0]} has "
        f"{plain(label)!r:.60}, and the report has {expected}."
    )


def _check_fingerprint(dataset: Any, plan: FixPlan, found: Match) -> None:
    """A fixes file names few rows, but its fingerprint covers all, given their ids."""
    identity, named = plan.identity, plan.indices
    if found.column is None or named is None or len(named) == identity.rows:
        return
    if identity.data.get("blank", 1):  # unseen rows have labels here, but none in the fingerprint
        return
    counted = identity.data.get("ids") == "position"
    ids = torch.arange(identity.rows) if counted else resolve(dataset)[1]
    labels = torch.from_numpy(found.field.numbers(found.column))
    if np.array_equal(ids[plan.rows.positions], named) and (
        fingerprint(ids, labels) != identity.fingerprint
    ):
        raise _MismatchError("Its labels don't have the fingerprint that the fixes carry.")
