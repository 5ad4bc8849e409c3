"""What becomes of each row whose target has parts, once all plans are matched to the dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_symnoise._datasets import class_names, resolve
from lightning_symnoise._relabel.changes import Changes, fitting_plans, notes_on
from lightning_symnoise._relabel.following import Finder
from lightning_symnoise._relabel.label_field import LabelField
from lightning_symnoise._relabel.matching import by_row
from lightning_symnoise._relabel.plan import FixPlan
from lightning_symnoise._relabel.target_matching import TargetMatch, match_targets
from lightning_symnoise._report import Decision, Record
from lightning_symnoise._review import (
    GONE,
    Numbering,
    OtherDataError,
    Placed,
    asked_edits,
    standing,
    task_in,
)
from lightning_symnoise._tasks import Edits, Task

_UNCOMPARED = (
    "Neither the images nor their masks could be compared with the report's, so rows are dropped "
    "by their place. If this is the report's dataset, check_inputs=False silences this."
)


def carry_out_edits(
    finder: Finder, plans: list[FixPlan], record: Record, task: Task, key: Any
) -> Changes:
    numbering = _numbering(finder.dataset, task, plans[0].identity.class_names)

    def match(plan: FixPlan, _: FixPlan | None) -> tuple[FixPlan, TargetMatch]:
        if type(task_in(plan.identity)) is not type(task):
            raise OtherDataError("They are for another task.")
        return plan, match_targets(finder, plan, numbering, key)

    matches = fitting_plans(plans, match)
    plan, first = matches[0]
    rows = _Rows(finder.dataset, first._replace(exact=all(one.exact for _, one in matches)))
    edits, weights, missed = _proposed(plan, rows, numbering)
    placed: dict[tuple[Decision, int], Placed] = {}
    asked = asked_edits(record, numbering)
    for plan, found in (pair for pair in matches if pair[1].field == first.field):
        decisions: dict[int, list[Decision]] = {}
        for one in plan.decisions:
            decisions.setdefault(one.row, []).append(one.decision)
        for row in np.isin(found.entries, list(decisions)).nonzero()[0].tolist():
            for decision in decisions[found.entries[row]]:
                placed[decision, row] = rows.placed(decision, row, asked[decision])
    now = standing(record, placed.values())
    for row, views in now.views.items():
        agreed = row not in now.disputed
        edits[row], weights[row] = views[0].edits * agreed, views[0].target != -1 or not agreed
        if first.whole and any(after % 1 for _, _, after in edits[row]):
            raise ValueError(
                f"A decision gives row {row} a fraction, but this dataset's targets are whole "
                "numbers. Convert them to floats, or decide on a whole number."
            )
    edits = {row: left for row, left in edits.items() if left}
    targets, notes = np.full(len(weights), -1), notes_on(now, missed, first.proof == "checksums")
    targets[list(edits)] = 1
    if first.field is None and first.proof is None and finder.check_inputs:
        notes.append(_UNCOMPARED)
    field, unchecked = first.field or LabelField(None), np.full(len(weights), -1)
    return Changes(field, first.column, unchecked, targets, weights, notes, edits)


class _Rows:
    """Rows are loaded only if some target has changed. Otherwise they are checked as served."""

    def __init__(self, dataset: Any, found: TargetMatch) -> None:
        self.dataset, self.found = dataset, found
        self.field = None if found.exact and found.column is None else found.field

    def target(self, row: int) -> Any:
        assert self.field is not None
        column = self.found.column
        return self.dataset[row][self.field.key] if column is None else column[row]

    def placed(self, decision: Decision, row: int, edits: Edits | None) -> Placed:
        if decision.action not in ("keep", "relabel"):
            return Placed(decision, row, -1)
        if edits and self.found.field is None:  # a mask is never edited
            edits = None
        if edits and self.field is not None:
            edits = self.field.outstanding(self.target(row), edits)
        return Placed(decision, row, GONE if edits is None else int(bool(edits)), edits=edits or ())


def _numbering(dataset: Any, task: Task, theirs: list[str] | None) -> Numbering:
    """The dataset's own, if it has all the report's classes."""
    names = class_names(resolve(dataset)[0], 2**62)
    if theirs and names and set(theirs) <= set(names):
        return Numbering(replace(task, width=len(names)), tuple(names))
    return Numbering(task, tuple(theirs) if theirs else None)


def _proposed(
    plan: FixPlan, rows: _Rows, numbering: Numbering
) -> tuple[dict[int, Edits], np.ndarray, int]:
    """A proposal was made for a target, and holds only as long as the row has it."""
    entries, edits = rows.found.entries, {}
    weights = by_row(entries, plan.weights, 1)
    wanted = (plan.targets >= 0) | (plan.weights == 0)
    wanted[plan.settled] = False
    missed = wanted.copy()
    weights[~by_row(entries, wanted, False) & (weights == 0)] = 1
    for row in by_row(entries, wanted, False).nonzero()[0].tolist():
        assert plan.parts is not None
        entry = int(entries[row])
        given = numbering.given(plan.parts.given(entry), plan.identity)
        if rows.field is not None and not rows.field.fits(rows.target(row), given):
            weights[row] = 1
            continue
        missed[entry] = False
        if plan.targets[entry] >= 0:
            ours = numbering.edits(plan.parts.proposed(entry), plan.identity) or ()
            edits[row] = tuple((k, a, round(b) if rows.found.whole else b) for k, a, b in ours)
    return edits, weights, int(missed.sum())
