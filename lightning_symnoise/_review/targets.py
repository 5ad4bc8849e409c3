"""Telling datasets apart by targets that have parts, where every row's label is 0."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_symnoise._report import Decision, Identity, Record, is_same, renumbered
from lightning_symnoise._review.alignment import OtherDataError
from lightning_symnoise._tasks import TASKS, Edits, Task

Given = Mapping[int, float]
# A row differs if any part does, so a round of fixes changes more rows than with one class each.
_MOST_CHANGED, _MOST_CHANGED_IF_PROVEN = 0.1, 0.5


@dataclass(frozen=True)
class Numbering:
    """The task and the class names of the data at hand, into which earlier targets are put."""

    task: Task
    names: Sequence[str] | None

    def edits(self, edits: Edits, theirs: Identity) -> Edits | None:
        return renumbered(edits, self.task, theirs.class_names, self.names)

    def given(self, given: Given, theirs: Identity) -> Given:
        """Without the parts whose name is gone."""
        if not theirs.class_names or not self.names or [*self.names] == theirs.class_names:
            return given
        moved = (self.edits(((part, value, value),), theirs) for part, value in given.items())
        return {one[0][0]: one[0][1] for one in moved if one}


def task_in(identity: Identity) -> Task | None:
    """None for one class a sample."""
    name = identity.data.get("task")
    return None if name is None else TASKS[name](identity.data["width"])


def noted_targets(identity: Identity) -> dict[int, Given]:
    """By position, some parts of each reference row that was not suspect."""
    pairs = zip(identity.data.get("witnesses", ()), identity.data.get("targets", ()), strict=False)
    return {row[0]: dict(target) for row, target in pairs if target}


def fits(given: Given, value_of: Callable[[int], float | None]) -> bool:
    return all((now := value_of(part)) is not None and is_same(now, given[part]) for part in given)


def check_targets(given: Sequence[Given], same: Sequence[bool], proven: bool) -> np.ndarray:
    """Refuse if too many rows differ. Returns a number for each distinct target.

    Most rows of any dataset may have no tag, so the others are also counted by themselves.
    """
    numbers: dict[frozenset[tuple[int, float]], int] = {frozenset(): 0}
    marks = (frozenset(pair for pair in one.items() if pair[1]) for one in given)
    kinds = np.array([numbers.setdefault(mark, len(numbers)) for mark in marks], np.int64)
    changed = ~np.array(same, bool)
    for odd in (changed, changed[kinds > 0]):
        if odd.sum() > (_MOST_CHANGED_IF_PROVEN if proven else _MOST_CHANGED) * len(odd):
            raise OtherDataError(
                f"{odd.sum():,} of {len(odd):,} rows compared have another target, so it is "
                "another dataset, or the targets were scaled, renumbered or reordered."
            )
    return kinds


def asked_edits(record: Record, numbering: Numbering) -> dict[Decision, Edits | None]:
    """Each decision's edits, after the earlier ones that its row had when the person saw it."""
    own = {
        one: numbering.edits(one.edits, record.datasets[one.dataset]) for one in record.decisions
    }
    by_uid = {one.uid: one for one in record.decisions}
    made = {
        digest: by_uid.keys() & one.data.get("made", ()) for digest, one in record.datasets.items()
    }
    asked: dict[Decision, Edits | None] = {}
    for one in record.decisions:  # by time
        earlier = [by_uid[uid] for uid in one.replaces if uid in made[one.dataset]]
        earlier.sort(key=lambda other: other.time or "")
        before = tuple(edit for other in earlier for edit in asked.get(other) or ())
        asked[one] = None if (edits := own[one]) is None else before + edits
    return asked
