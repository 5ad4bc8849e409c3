"""What a report or a fixes file wants done, whatever the dataset looks like."""

import os
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._files import PathLike
from lightning_symnoise._maths import class_sizes
from lightning_symnoise._relabel.rare_parts import among_the_last
from lightning_symnoise._report import (
    Action,
    BaseReport,
    Decision,
    Identity,
    Parts,
    Record,
    settled,
)
from lightning_symnoise._review import (
    Classes,
    Labelled,
    Placed,
    References,
    by_dataset,
    fixes_of,
    is_report,
    place,
    read_fixes,
    references_of,
    witnesses,
)
from lightning_symnoise._tasks import Pixels
from lightning_symnoise.report import NoiseReport

Policy = Literal["clean", "actions", "relabel", "drop", "weight", "decided"]
_DOUBTS = ("weak_model", "too_short", "still_learning", "sorted_by_class", "model_misspecified")


@dataclass(frozen=True)
class FixPlan:
    """An entry for each known row: all of a report's, or the few that a fixes file names.

    Attributes:
        rows: Their labels are those to expect; -1 where unknown.
        targets: The labels to give; -1 to leave one as it is.
        weights: 0 drops a row.
        decisions: Each one's ``row`` is an entry. They outrank targets and weights.
        parts: A report's, where targets have parts. A target of 1 then asks for their edits.
        settled: With those, the entries whose targets and weights are a person's.
    """

    identity: Identity
    rows: References
    targets: np.ndarray
    weights: np.ndarray
    decisions: list[Placed]
    parts: Parts | None = None
    settled: list[int] = field(default_factory=list)

    @property
    def indices(self) -> np.ndarray | None:
        """The ids, unless they are text."""
        ids = self.rows.ids
        if ids.dtype != object:
            return ids
        numbers = self.identity.data.get("numbered", True)
        return ids.astype(np.int64) if numbers and all(map(_is_index, ids)) else None

    def numbered_as(self, other: "FixPlan") -> "FixPlan":
        """The same plan in another's class numbers, if both have names for them."""
        own, names = self.identity.class_names, other.identity.class_names
        if not own or not names or own == names:
            return self
        number, data = Classes(own, names, len(names)).of, self.identity.data

        def each(classes: list[int]) -> list[int]:
            return number(np.array(classes, np.int64)).tolist()

        marked = data.get("witnesses") or []
        labels, targets = each([one[2] for one in marked]), each([p.target for p in self.decisions])
        marked = [[*one[:2], label] for one, label in zip(marked, labels, strict=True)]
        return FixPlan(
            replace(self.identity, class_names=names, data=data | {"witnesses": marked}),
            self.rows._replace(labels=number(self.rows.labels)),
            number(self.targets),
            self.weights,
            [one._replace(target=k) for one, k in zip(self.decisions, targets, strict=True)],
        )


def plans_for(source: BaseReport | PathLike, policy: Policy) -> tuple[list[FixPlan], Record]:
    """One for each dataset that the source knows, its own first."""
    if policy not in get_args(Policy):
        raise ValueError(f"policy must be one of {get_args(Policy)}, but is {policy!r}.")
    if not isinstance(source, BaseReport | str | os.PathLike):
        raise TypeError(
            "Relabelled takes a NoiseReport, or the path of a saved report or a fixes file, not a "
            f"{type(source).__name__}. Of a callback or an ensemble, pass its report()."
        )
    if not isinstance(source, BaseReport) and is_report(source):
        source = NoiseReport.load(source)
    record, main = fixes_of(source) if isinstance(source, BaseReport) else read_fixes(source)
    groups = by_dataset(record)
    plans = [_of_decisions(record.datasets[k], groups[k]) for k in sorted(groups, key=main.__ne__)]
    if isinstance(source, BaseReport):
        plans[0] = _of_report(source, policy, record)
    return plans, record


def targets_and_weights(report: BaseReport, policy: Policy) -> tuple[Tensor, Tensor]:
    """Each row's new label or -1, and its weight. A person outranks the policy."""
    relabel, weights = _wishes(report, policy)
    targets = torch.where(relabel, report.suggested, -1)
    rows, classes = settled(report)
    targets[rows], weights[rows] = classes, (classes >= 0).float()
    targets[report.disputed], weights[report.disputed] = -1, 1
    return targets.masked_fill(targets == report.labels, -1), weights


def _of_report(report: BaseReport, policy: Policy, record: Record) -> FixPlan:
    ours, (targets, weights) = Labelled.of(report), targets_and_weights(report, policy)
    assert ours.identity is not None
    rows = references_of(report, ((targets >= 0) | (weights == 0)).numpy())
    decisions = place(record, ours)[0]
    columns = targets.numpy(), weights.numpy(), decisions
    return FixPlan(ours.identity, rows, *columns, report._parts, settled(report)[0].tolist())


def _of_decisions(identity: Identity, decisions: list[Decision]) -> FixPlan:
    rows = {one.index: one for one in (*witnesses(identity), *decisions)}
    rows = {row: one for row, one in rows.items() if one.label >= 0 or one.uid or one.key}
    entry = {row: place for place, row in enumerate(rows)}
    unchanged = np.full(len(rows), -1), np.ones(len(rows), np.float32)
    placed = [Placed(one, entry[one.index], one.target) for one in decisions]
    return FixPlan(identity, References.of(list(rows.values())), *unchanged, placed)


def _is_index(name: str) -> bool:
    return name.isdecimal() and len(name) < 19


def _wishes(report: BaseReport, policy: Policy) -> tuple[Tensor, Tensor]:
    """Which rows get our suggestion, and the weight of each."""
    flagged, none = report.flagged, torch.zeros_like(report.flagged)
    if policy == "weight":
        return none, 1 - report.score
    sure, hopeless = report.action == Action.RELABEL, report.action == Action.DROP
    rival = flagged & (report.suggested >= 0) & (report.suggested != report.labels)
    if report._parts is not None:
        rival = flagged & _editable(report._parts, len(report))
        sure = sure & rival
    relabel, drop = {
        "clean": _cleaned(report, sure, hopeless),
        "actions": (sure, hopeless),
        "relabel": (rival, flagged),
        "drop": (none, flagged),
        "decided": (none, none),
    }[policy]
    return relabel, (relabel | ~drop).float()


def _editable(parts: Parts, size: int) -> Tensor:
    """The rows for which we have another target to give."""
    rows = parts.rows[parts.suspect & (parts.suggested != parts.labels)].long()
    return torch.zeros(size, dtype=torch.bool).index_fill_(
        0, rows, not isinstance(parts.task, Pixels)
    )


def _cleaned(report: BaseReport, relabel: Tensor, drop: Tensor) -> tuple[Tensor, Tensor]:
    """The report's changes, and its other suspects dropped too, unless they may all be right.

    A row of tags or tokens is not dropped, as most of its parts are right.
    """
    doubted = any(warning.code in _DOUBTS for warning in report.warnings)
    droppable = report._parts is None or report._parts.task.droppable
    if droppable and not (doubted and report.noise_rate_range[0] == 0):
        drop = drop | report.flagged & ~_mostly_flagged(report)
    survives = class_sizes(report.labels[~relabel & ~drop], report.num_classes) > 0
    allowed = survives[report.labels] & ~among_the_last(report, relabel, drop)
    return relabel & allowed, drop & allowed


def _mostly_flagged(report: BaseReport) -> Tensor:
    """The rows of each class in which more are left for review than are kept."""
    unsure = (report.action == Action.KEEP) | (report.action == Action.REVIEW)
    kept, flagged = (
        class_sizes(report.labels[unsure & part], report.num_classes)
        for part in (~report.flagged, report.flagged)
    )
    return (kept < flagged)[report.labels]
