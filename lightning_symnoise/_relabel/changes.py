"""What becomes of each of a dataset's rows, once all plans are matched to it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lightning_symnoise._relabel.following import Finder
from lightning_symnoise._relabel.label_field import LabelField
from lightning_symnoise._relabel.matching import Match, by_row, match
from lightning_symnoise._relabel.plan import FixPlan
from lightning_symnoise._relabel.target_field import TargetField
from lightning_symnoise._report import Record, disputed_line, missed_line, unapplied_line
from lightning_symnoise._review import GONE, OtherDataError, Placed, Standing, standing
from lightning_symnoise._tasks import Edits

_Found = TypeVar("_Found")


class Changes(NamedTuple):
    """Columns as in `FixPlan` and `Match`, in the dataset's order, and what to tell the user."""

    field: LabelField | TargetField
    column: Any
    labels: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    notes: list[str]
    edits: dict[int, Edits]


def carry_out(finder: Finder, plans: list[FixPlan], record: Record, key: Any) -> Changes:
    if plans[0].identity.data.get("ids") == "node":
        raise ValueError(
            "The report is on the nodes of a graph, which are not a dataset's rows. Set "
            "graph.y[report.ids] = report.corrected instead."
        )

    def matched(plan: FixPlan, first: FixPlan | None) -> tuple[FixPlan, Match]:
        plan = plan if first is None else plan.numbered_as(first)
        return plan, match(finder, plan, key)

    matches = fitting_plans(plans, matched)
    plan, first = matches[0]
    targets, weights, missed = _proposed(plan, first)
    labels = first.labels
    placed: dict[Any, Placed] = {}
    # Labels that are names are numbered as in the plan that was matched.
    for plan, found in (pair for pair in matches if pair[1].field == first.field):
        labels = np.where(labels < 0, found.labels, labels)
        placed |= {(one.decision, one.row): one for one in _placed(plan, found)}
    now = standing(record, placed.values())
    for row, target in now.decided.items():
        targets[row], weights[row] = -1 if target == labels[row] else target, target >= 0
    targets[now.disputed], weights[now.disputed] = -1, 1
    notes = notes_on(now, missed, first.transformed)
    return Changes(first.field, first.column, labels, targets, weights, notes, {})


def fitting_plans(
    plans: list[FixPlan], matched: Callable[[FixPlan, FixPlan | None], tuple[FixPlan, _Found]]
) -> list[tuple[FixPlan, _Found]]:
    """The plans that fit. ``matched`` is also told the first of them, once there is one."""
    matches: list[tuple[FixPlan, _Found]] = []
    refusals = []
    for plan in plans:
        try:
            matches.append(matched(plan, matches[0][0] if matches else None))
        except OtherDataError as error:
            refusals.append(error)
    if not matches:
        split = plans[0].identity.data.get("split")
        made = f", which are of a {split} set," if split else ""
        raise ValueError(f"The fixes{made} don't fit this dataset. {refusals[0]}")
    return matches


def notes_on(now: Standing, missed: int, transformed: bool) -> list[str]:
    notes = [unapplied_line(now.unapplied)] * bool(now.unapplied)
    if missed:
        notes.append(missed_line(missed))
    if now.disputed:
        notes.append(disputed_line(len(now.disputed)))
    if transformed:
        notes.append(
            "The rows are the report's, but hold other inputs than then. Another transform or "
            "scaling does that, and check_inputs=False then silences this."
        )
    return notes


def _proposed(plan: FixPlan, found: Match) -> tuple[np.ndarray, np.ndarray, int]:
    """A proposal was made for a label, and holds only as long as the row has it."""
    targets = found.classes.of(by_row(found.entries, plan.targets, -1))
    before = found.classes.of(by_row(found.entries, plan.rows.labels, -1))
    holds = (found.entries >= 0) & (before == found.labels) & (targets != GONE)
    weights = np.where(holds, by_row(found.entries, plan.weights, 1), np.float32(1))
    missed = (plan.targets >= 0) | (plan.weights == 0)
    missed[found.entries[holds]] = missed[[one.row for one in plan.decisions]] = False
    return np.where(holds, targets, -1), weights, int(missed.sum())


def _placed(plan: FixPlan, found: Match) -> list[Placed]:
    rows: dict[int, list[int]] = {one.row: [] for one in plan.decisions}
    for row in np.isin(found.entries, list(rows)).nonzero()[0].tolist():
        rows[found.entries[row]].append(row)
    targets = found.classes.of(np.array([one.target for one in plan.decisions], np.int64))
    return [
        Placed(one.decision, row, target)
        for one, target in zip(plan.decisions, targets.tolist(), strict=True)
        for row in rows[one.row]
    ]
