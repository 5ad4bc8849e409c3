"""Matching a dataset's rows to a plan's, and refusing a set that is not the one judged."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset

from lightning_symnoise._datasets import resolve
from lightning_symnoise._relabel.label_field import NO_CLASS, LabelField, keys, label_columns, plain
from lightning_symnoise._relabel.plan import FixPlan
from lightning_symnoise._report import fingerprint

_PROBES = 48
ADVICE = (
    "It was changed or reordered since, or is another set. Pass the dataset that the report was "
    "made on, or make a new report."
)


class Match(NamedTuple):
    """For each of the dataset's rows, its entry in the plan or -1; and all labels, if at hand."""

    entries: np.ndarray
    field: LabelField
    column: Any


def match(dataset: Any, plan: FixPlan, key: Any) -> Match:
    refusals = []
    for entries, in_order in _alignments(dataset, plan):
        try:
            found = _checked(dataset, plan, entries, key)
            if in_order:
                _check_fingerprint(dataset, plan, found)
            return found
        except _MismatchError as error:
            refusals.append(str(error))
    size = f"It has {len(dataset):,} rows, and the report has {plan.rows:,}."
    cause = refusals[0] if refusals and len(dataset) == plan.rows else " ".join([size, *refusals])
    raise ValueError(f"The fixes don't fit this dataset. {cause} {ADVICE}")


def by_row(entries: np.ndarray, values: np.ndarray, otherwise: float) -> np.ndarray:
    """A column of the plan, in the dataset's order."""
    return np.append(values, np.array(otherwise, values.dtype))[entries]


class _MismatchError(Exception):
    pass


def _alignments(dataset: Any, plan: FixPlan) -> Iterator[tuple[np.ndarray, bool]]:
    """The set that was judged goes by position, and the whole set under its Subsets by id."""
    base, ids = resolve(dataset)
    own, size = ids.numpy(), plan.data.get("size")
    # Otherwise the ids are the user's own, or only count rows.
    indices = plan.ids is not None and size == len(base) and not plan.data.get("counted")
    if len(dataset) == plan.rows:
        same = plan.ids is not None and np.array_equal(own[plan.positions], plan.ids)
        if same or not indices:
            entries = np.full(len(own), -1)
            entries[plan.positions] = np.arange(len(plan.positions))
            yield entries, True
        if same:
            return
    whole = (np.diff(own) > 0).all() and size in (None, len(base)) and not plan.data.get("counted")
    reordered = isinstance(dataset, Subset) and len(dataset) == plan.rows
    if plan.ids is not None and whole and not reordered and np.isin(plan.ids, own).all():
        entries = np.full(len(own), -1)
        # A Subset may repeat a row; the entry that asks for a change comes last, and so counts.
        order = np.lexsort([-plan.weights, plan.targets >= 0, plan.labels >= 0])
        entries[own.searchsorted(plan.ids[order])] = order
        yield entries, False
    elif indices and len(dataset) == plan.rows:
        raise ValueError(
            "The fixes don't fit this dataset. It is a Subset with other rows than the report's, "
            "or in another order. Pass the same Subset or the whole set, and seed random_split."
        )


def _checked(dataset: Any, plan: FixPlan, entries: np.ndarray, key: Any) -> Match:
    labels, targets = by_row(entries, plan.labels, -1), by_row(entries, plan.targets, -1)
    known = (labels >= 0).nonzero()[0]
    # Suspects tell the judged labels from a second, cleaner column.
    suspect = (targets >= 0) | (by_row(entries, plan.weights, 1) < 0.5)
    rows = np.union1d(_spread(known, _PROBES), _spread(known[suspect[known]], _PROBES // 3))
    if not len(dataset):
        raise _MismatchError("It is empty.")
    samples = {row: dataset[row] for row in rows.tolist() or [0]}
    first = next(iter(samples.values()))
    candidates = [_key(first, key)] if key is not None else keys(first)
    misfits = []
    for field in (one for k in candidates for one in _readings(dataset, samples, k, labels, plan)):
        odd = [r for r in rows.tolist() if field.number(samples[r][field.key]) != labels[r]]
        if not odd:
            break
        misfits.append((odd, field))
    else:
        if not misfits:
            raise ValueError(
                f"None of the fields {candidates} of this dataset's samples holds a class. Name "
                "the one that does with label=."
            )
        odd, field = min(misfits, key=lambda misfit: len(misfit[0]))
        raise _mismatch(odd, len(rows), samples[odd[0]][field.key], labels, plan)
    for column in label_columns(dataset, field.key):
        # A column that a transform turns into other labels is no evidence.
        if all(field.number(column[row]) == labels[row] for row in rows.tolist()):
            odd = known[field.numbers(column)[known] != labels[known]].tolist()
            if not odd:
                return Match(entries, field, column)
            if field.number(label := dataset[odd[0]][field.key]) != labels[odd[0]]:
                raise _mismatch(odd, len(known), label, labels, plan)
    return Match(entries, field, None)


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.int64)]


def _key(sample: Any, key: Any) -> Any:
    fields = keys(sample)
    if not isinstance(sample, Mapping):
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
    if plan.class_names:
        ways.append(LabelField(key, {name: k for k, name in enumerate(plan.class_names)}))
    elif all(isinstance(one, str) for one in values):
        # A collate function turned the names into numbers, so one row of each class tells how.
        classes, rows = np.unique(labels, return_index=True)
        pairs = zip(classes.tolist(), rows.tolist(), strict=True)
        ways.append(LabelField(key, {plain(dataset[r][key]): k for k, r in pairs if k >= 0}))
    return (way for way in ways if any(way.number(one) != NO_CLASS for one in values))


def _mismatch(
    odd: list[int], compared: int, label: Any, labels: np.ndarray, plan: FixPlan
) -> _MismatchError:
    number, names = int(labels[odd[0]]), plan.class_names or ()
    expected = f"class {number}" + (f" ({names[number]!r})" if number < len(names) else "")
    return _MismatchError(
        f"{len(odd):,} of {compared:,} rows compared have another label: row {odd[0]} has "
        f"{plain(label)!r:.60}, and the report has {expected}."
    )


def _check_fingerprint(dataset: Any, plan: FixPlan, found: Match) -> None:
    """A fixes file names few rows, but its fingerprint covers all, given their ids."""
    if found.column is None or plan.ids is None or len(plan.ids) == plan.rows:
        return
    if plan.data.get("blank", 1):  # unseen rows have labels here, but none in the fingerprint
        return
    ids = torch.arange(plan.rows) if plan.data.get("counted") else resolve(dataset)[1]
    labels = torch.from_numpy(found.field.numbers(found.column))
    if np.array_equal(ids[plan.positions], plan.ids) and (
        fingerprint(ids, labels) != plan.fingerprint
    ):
        raise _MismatchError("Its labels don't have the fingerprint that the fixes carry.")
