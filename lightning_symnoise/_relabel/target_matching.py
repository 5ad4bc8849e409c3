"""Matching a dataset's rows to a plan on tags, tokens, masks or numbers."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lightning_symnoise._relabel.following import Finder
from lightning_symnoise._relabel.inputs import ADVICE, compare_inputs
from lightning_symnoise._relabel.label_field import keys, label_columns
from lightning_symnoise._relabel.matching import (
    PROBES,
    by_row,
    checked_key,
    entries_of,
    orders,
    spread,
)
from lightning_symnoise._relabel.plan import FixPlan
from lightning_symnoise._relabel.target_field import TargetField, is_whole, readings
from lightning_symnoise._review import (
    Given,
    Numbering,
    OtherDataError,
    check_targets,
    noted_targets,
)
from lightning_symnoise._tasks import Pixels

_MOST_COMPARED = 2_000


class TargetMatch(NamedTuple):
    """``entries`` and ``column`` are as in `Match`. Masks have no ``field``, as none is edited.

    Attributes:
        exact: Whether every row that was compared has the target that it had.
        whole: Whether the targets' type holds whole numbers only.
        proof: As in `Alignment`.
    """

    entries: np.ndarray
    field: TargetField | None = None
    column: Any = None
    exact: bool = True
    whole: bool = False
    proof: str | None = None


def match_targets(finder: Finder, plan: FixPlan, numbering: Numbering, key: Any) -> TargetMatch:
    dataset, refusals = finder.dataset, []
    if not len(dataset):
        raise OtherDataError("It is empty.")
    if (alignment := finder.alignment(plan.identity)) is not None:
        entries = entries_of(dataset, alignment.find(plan.rows, np.zeros_like))
        found = _compared(dataset, plan, numbering, key, entries, strict=False)
        return found._replace(proof=alignment.proof or "ids")
    for entries, _ in orders(dataset, plan):
        try:
            found = _compared(dataset, plan, numbering, key, entries, strict=True)
        except OtherDataError as error:
            refusals.append(str(error))
            continue
        if finder.check_inputs:
            compare_inputs(dataset, plan, entries)
        return found
    size = f"It has {len(dataset):,} rows, and the report has {plan.identity.rows:,}."
    alike = refusals and len(dataset) == plan.identity.rows
    raise OtherDataError(f"{refusals[0] if alike else ' '.join([size, *refusals])} {ADVICE}")


def _compared(
    dataset: Any, plan: FixPlan, numbering: Numbering, key: Any, entries: np.ndarray, strict: bool
) -> TargetMatch:
    """With ``strict``, only the targets show that these are the rows, so every one must fit."""
    if len(plan.rows.labels) and not (entries >= 0).any():
        raise OtherDataError("It has none of the report's rows.")
    if isinstance(numbering.task, Pixels):  # random crops change what a mask holds
        return TargetMatch(entries)
    given_at = partial(_given_at, plan, numbering, entries)
    noted = noted_targets(plan.identity)
    positions = by_row(entries, plan.rows.positions, -1)
    marked = np.isin(positions, list(noted)).nonzero()[0]
    suspect = (plan.targets >= 0) | (plan.weights < 0.5)
    suspect[[one.row for one in plan.decisions if one.decision.edits]] = True
    # Suspects tell the judged targets from a second, cleaner field.
    suspects = by_row(entries, suspect, False).nonzero()[0]
    given = given_at(np.append(marked, spread(suspects, PROBES // 3)))
    samples = {row: dataset[row] for row in given or [0]}
    field = _best_field(samples, given, numbering, key)
    targets = {row: sample[field.key] for row, sample in samples.items()}
    column = _column(dataset, field, targets)
    if column is not None and strict:
        more = given_at(np.append(spread((entries >= 0).nonzero()[0], _MOST_COMPARED), suspects))
        given, targets = more | given, {row: column[row] for row in more} | targets
    same = {row: field.fits(targets[row], one) for row, one in given.items()}
    if strict and (odd := [row for row, fitting in same.items() if not fitting]):
        raise OtherDataError(
            f"{len(odd):,} of {len(same):,} rows compared have another target: row {odd[0]} has "
            f"{shown(targets[odd[0]])}."
        )
    rows = [row for row in marked.tolist() if row in given]
    check_targets([given[row] for row in rows], [same[row] for row in rows], proven=True)
    whole = all(map(is_whole, targets.values()))
    return TargetMatch(entries, field, column, all(same.values()), whole)


def shown(target: Any) -> str:
    return f"{target.tolist() if hasattr(target, 'tolist') else target!r:.60}"


def _given_at(
    plan: FixPlan, numbering: Numbering, entries: np.ndarray, rows: np.ndarray
) -> dict[int, Given]:
    """What the plan knows of these rows' targets, if anything."""
    known: dict[int, Given] = noted_targets(plan.identity)
    for one in plan.decisions if plan.parts is None else ():
        if edits := one.decision.edits:
            known[one.decision.index] = {part: before for part, before, _ in edits}
    given_of = known.get if plan.parts is None else plan.parts.given
    places = plan.rows.positions[entries[rows]].tolist()
    found = zip(rows.tolist(), map(given_of, places), strict=True)
    return {row: numbering.given(one, plan.identity) for row, one in found if one}


def _best_field(
    samples: dict[int, Any], given: dict[int, Given], numbering: Numbering, key: Any
) -> TargetField:
    first = next(iter(samples.values()))
    candidates = keys(first) if key is None else [checked_key(first, key)]
    misfits: dict[TargetField, int] = {}
    for field in (one for k in candidates for one in readings(k, numbering)):
        if all(field.values(sample[field.key]) is None for sample in samples.values()):
            continue
        odd = sum(not field.fits(samples[row][field.key], one) for row, one in given.items())
        if not odd:
            return field
        misfits[field] = odd
    if not misfits:
        raise OtherDataError(
            f"None of the fields {candidates} of its samples holds targets of the task "
            f'"{numbering.task.name}" with {numbering.task.width} columns. Name the one that does '
            "with label=. If it holds names, give the report its class_names."
        )
    return min(misfits, key=misfits.__getitem__)


def _column(dataset: Any, field: TargetField, served: dict[int, Any]) -> Any:
    """All the targets, if at hand. One that a transform turns into others is of no use."""

    def alike(one: Any, other: Any) -> bool:
        ours, theirs = field.values(one), field.values(other)
        return ours is not None and theirs is not None and np.array_equal(ours, theirs, True)

    for column in label_columns(dataset, field.key):
        if all(alike(column[row], target) for row, target in served.items()):
            return column
    return None
