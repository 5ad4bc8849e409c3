"""What stands on each row, once replaced and undone decisions are set aside."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from lightning_symnoise._report import VIEWS, Decision, Record
from lightning_symnoise._review.matching import GONE, Placed


class Standing(NamedTuple):
    """By row. A class of -1 drops it.

    Attributes:
        answers: What calibrates. A decision in the list never changes it.
        decided: The classes of the rows that are settled by anything but that answer.
        views: The decisions that stand. A row is disputed if their targets differ.
        unapplied: How many rows have a decision whose row or class is not in this data.
    """

    answers: dict[int, int]
    decided: dict[int, int]
    disputed: list[int]
    views: dict[int, list[Placed]]
    unapplied: int


def standing(record: Record, placed: Iterable[Placed]) -> Standing:
    live = live_decisions(record)
    replaced = {uid for one in live for uid in one.replaces}
    answered_again = {uid for one in live if _is_answer(one) for uid in one.replaces}
    said = {one.uid for one in live if _is_view(one)}
    rows: dict[int, list[Placed]] = defaultdict(list)
    for one in placed:
        if one.decision.uid in said and _is_view(one.decision):
            rows[one.row].append(one)

    answers, decided, disputed, views = {}, {}, [], {}
    for row, group in sorted(rows.items()):
        asked = _newest(
            p for p in group if p.decision.spot_check and p.decision.uid not in answered_again
        )
        heads = _newest(one for one in group if one.decision.uid not in replaced) or asked
        targets, told = {one.target for one in heads}, {p.target for p in asked if p.calibrates}
        if len(told) > 1 and len(targets) == 1:
            told &= targets
        if len(told) == 1 and told != {GONE}:
            (answers[row],) = told
        if heads and targets != {GONE}:
            views[row] = heads
            if len({one.outcome for one in heads}) > 1:
                disputed.append(row)
            elif {answers.get(row)} != targets or not all(one.calibrates for one in heads):
                (decided[row],) = targets
    applied = {one.decision.uid for row in views for one in rows[row]}
    left = {
        (d.dataset, d.index)
        for d in live
        if d.uid in said and d.uid not in replaced and d.uid not in applied
    }
    return Standing(answers, decided, disputed, views, len(left))


def live_decisions(record: Record) -> list[Decision]:
    undone = {uid for one in record.decisions if one.action == "undo" for uid in one.replaces}
    return [one for one in record.decisions if one.action != "undo" and one.uid not in undone]


def _is_view(one: Decision) -> bool:
    """Keeping a missing label says nothing."""
    return one.action in VIEWS and (one.target >= 0 or one.action == "drop")


def _is_answer(one: Decision) -> bool:
    return one.spot_check and _is_view(one)


def _newest(views: Iterable[Placed]) -> list[Placed]:
    """Nobody disagrees with themselves. Without a name, there is no telling who it was."""
    ordered = sorted(views, key=lambda one: (one.decision.time or "", one.decision.uid))
    return list({one.decision.by or one.decision: one for one in ordered}.values())
