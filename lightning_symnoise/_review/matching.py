"""Which rows and classes of the data at hand a record's decisions are on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lightning_symnoise._datasets import without_zeros
from lightning_symnoise._report import BaseReport, Decision, Identity, Parts, Record, outstanding
from lightning_symnoise._review.alignment import (
    Alignment,
    OtherDataError,
    References,
    Rows,
    align,
    correlated,
    witnesses,
)
from lightning_symnoise._review.identity import identity_of, rounded
from lightning_symnoise._review.targets import (
    Numbering,
    asked_edits,
    check_targets,
    fits,
    noted_targets,
)
from lightning_symnoise._tasks import MULTICLASS, Edits

GONE = -2  # a class that the data no longer has
# Between two versions of a dataset, other fixes may have changed some labels.
_MOST_CHANGED, _MOST_CHANGED_IF_PROVEN = 0.1, 0.25
_FEWEST = 3
NO_DIGESTS = (
    "An earlier release noted nothing of their rows' cells. If the table has only changed, run "
    "`symnoise audit --fixes` on it as it was, and take the fixes from that report."
)
_OTHER_INPUTS = "Their rows hold other inputs than these."


class Placed(NamedTuple):
    """A decision on the data at hand.

    Attributes:
        target: The class that it gives the row, -1 for none, or `GONE`.
        calibrates: Whether it answers a spot check that has not been acted on since.
        edits: Where targets have parts, those of the decision's that are still to be made.
    """

    decision: Decision
    row: int
    target: int
    calibrates: bool = False
    edits: Edits = ()

    @property
    def outcome(self) -> tuple[int, Edits]:
        return self.target, self.edits


@dataclass
class Labelled(Rows):
    """Rows whose labels are all known."""

    labels: np.ndarray
    class_names: Sequence[str] | None
    num_classes: int
    identity: Identity | None = None
    scores: np.ndarray | None = None
    parts: Parts | None = None

    @staticmethod
    def of(report: BaseReport) -> "Labelled":
        identity, scores = identity_of(report), (report._uncalibrated or report).score.numpy()
        columns = report.labels.numpy(), report.class_names, report.num_classes
        return Labelled(
            report.ids, report._content, identity.data, *columns, identity, scores, report._parts
        )


def place(record: Record, ours: Labelled) -> tuple[list[Placed], dict[str, OtherDataError]]:
    """The decisions whose rows are here, and why each of the record's datasets is not this one."""
    placed, refusals = [], {}
    parts = ours.parts
    asked = {} if parts is None else asked_edits(record, Numbering(parts.task, ours.class_names))
    for digest, decisions in by_dataset(record).items():
        try:
            found = _place(record.datasets[digest], decisions, ours)
            placed += found if parts is None else _with_edits(found, asked, parts)
        except OtherDataError as error:
            refusals[digest] = error
    return placed, refusals


def by_dataset(record: Record) -> dict[str, list[Decision]]:
    groups: dict[str, list[Decision]] = {digest: [] for digest in record.datasets}
    for one in record.decisions:
        groups[one.dataset].append(one)
    return groups


def _place(theirs: Identity, decisions: list[Decision], ours: Labelled) -> list[Placed]:
    identity, wanted = ours.identity, References.of(decisions)
    tasks = [data.get("task", MULTICLASS) for data in (theirs.data, ours.data)]
    if tasks[0] != tasks[1]:
        raise OtherDataError(f'Their task is "{tasks[0]}", and this one is "{tasks[1]}".')
    names = theirs.class_names if tasks[0] == MULTICLASS else None
    if identity is not None and theirs.dataset == identity.dataset:
        alignment, classes = Alignment(ours, "position"), Classes(None, None, ours.num_classes)
        _check_in_place(decisions, ours)
    else:
        alignment = align(theirs, ours)
        vouched = theirs.dataset in ours.data.get("same_as", ())
        if not alignment.proven and identity and theirs.fingerprint == identity.fingerprint:
            _check_in_place(decisions, ours)
        compared = _compared(theirs, alignment, decisions, ours)
        classes = Classes(names, ours.class_names, ours.num_classes)
        classes.learn(*compared, lenient=alignment.proven)
        if ours.parts is not None and "targets" in theirs.data:
            kinds = _compared_targets(theirs, alignment, decisions, ours, ours.parts)
        else:
            kinds = classes.of(compared[0]), compared[1]
        if not alignment.proven and not vouched:
            _check_unproven(theirs, alignment, *kinds, ours)
    labels = classes.of(wanted.labels)
    targets = classes.of(np.array([one.target for one in decisions], np.int64))
    rows = alignment.find(wanted._replace(labels=labels), ours.labels.take)
    others = map(alignment.is_another_copy, decisions, labels, targets, ours.labels[rows])
    rows = np.where(list(others), -1, rows)
    # Once answers have been acted on, their rows are no longer a fair sample of the labels.
    acted = np.where(rows < 0, targets == -1, ours.labels[rows] != labels)
    fair = not any(
        was and one.spot_check and one.action in ("keep", "relabel", "drop")
        for one, was in zip(decisions, acted, strict=True)
    )
    repeats = _repeats(ours, rows) if identity and theirs.dataset != identity.dataset else {}
    return [
        Placed(one, each, target, fair and one.spot_check)
        for one, row, target in zip(decisions, rows.tolist(), targets.tolist(), strict=True)
        if row >= 0
        for each in repeats.get(row, [row])
    ]


def _with_edits(
    placed: list[Placed], asked: dict[Decision, Edits | None], parts: Parts
) -> list[Placed]:
    """A row whose edits have been made is kept, and one that has changed otherwise is left."""
    found, fair = [], True
    for one in placed:
        if one.decision.action in ("keep", "relabel") and (edits := asked[one.decision]) != ():
            left = None if edits is None else outstanding(edits, parts.values(one.row))
            one = one._replace(target=GONE if left is None else int(bool(left)), edits=left or ())
            as_asked = left is not None and len(left) == len(one.decision.edits)
            fair &= as_asked or not one.decision.spot_check
        found.append(one)
    return [one._replace(calibrates=one.calibrates and fair) for one in found]


class Classes:
    """From the earlier data's class numbers to today's: by name, or else by number."""

    def __init__(self, theirs: Sequence[str] | None, ours: Sequence[str] | None, count: int):
        self._count, self._names = count, theirs or ()
        self._numbers: dict[int, int] = {}
        if theirs and ours:
            numbers = {name: number for number, name in enumerate(ours)}
            plain = {without_zeros(name): number for name, number in numbers.items()}
            self._numbers = {
                k: numbers.get(name, plain.get(without_zeros(name), GONE))
                for k, name in enumerate(theirs)
            }

    def of(self, numbers: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(numbers, return_inverse=True)
        new = [self._numbers.get(k, k if k < self._count else GONE) for k in distinct.tolist()]
        return np.array(new, np.int64)[places]

    def learn(self, before: np.ndarray, now: np.ndarray, lenient: bool) -> None:
        """From some rows' labels then and now: which classes were merged, or that none fits."""
        fates: dict[int, Counter[int]] = defaultdict(Counter)
        for old, new in zip(before.tolist(), now.tolist(), strict=True):
            fates[old][new] += 1
        emptied = set(self.of(before).tolist()) - set(now.tolist())
        moved = {old for old, fate in fates.items() if self.of(np.array([old]))[0] not in fate}
        # Without names, the classes after a merged one have other numbers, seen here or not.
        last, count = max(fates.keys() - moved, default=-1), self._count
        if not self._numbers and max(moved, default=-1) > last:
            count = min(count, last + 1)
        if lenient and emptied:
            self._count = count
            for old in moved:
                if len(fates[old]) == 1 and fates[old].total() >= _FEWEST:
                    self._numbers[old] = GONE
        expected, self._count = self.of(before), count
        kept = expected != GONE
        if not kept.any():
            names = ", ".join(map(repr, self._names[:3])) or "numbered otherwise"
            raise OtherDataError(f"They are for other classes: {names}.")
        odd = kept & (expected != now)
        if odd.sum() > (_MOST_CHANGED_IF_PROVEN if lenient else _MOST_CHANGED) * kept.sum():
            raise OtherDataError(
                f"{odd.sum():,} of {kept.sum():,} rows compared have another label, so it is "
                "another dataset, or the rows were reordered."
            )


def _compared(
    theirs: Identity, alignment: Alignment, decisions: list[Decision], ours: Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of some rows, then and now. A person's own keeps are reference rows too."""
    changed = {one.index for one in decisions if one.action == "relabel"}
    kept = [one for one in decisions if one.action == "keep" and one.index not in changed]
    for group in ([*witnesses(theirs, decisions), *kept], decisions):
        wanted = References.of(group)
        rows, first = np.unique(alignment.find(wanted), return_index=True)
        before, now = wanted.labels[first], ours.labels[rows]
        targets = np.array([one.target for one in group], np.int64)[first]
        before = np.where(targets == now, now, before)
        if (usable := (rows >= 0) & (before >= 0) & (now >= 0)).any():
            return before[usable], now[usable]
    raise OtherDataError(_OTHER_INPUTS if alignment.proof else "This data has none of their ids.")


def _compared_targets(
    theirs: Identity, alignment: Alignment, decisions: list[Decision], ours: Labelled, parts: Parts
) -> tuple[np.ndarray, np.ndarray]:
    """As `_compared`, with a number for each distinct target."""
    numbering, noted = Numbering(parts.task, ours.class_names), noted_targets(theirs)
    marked = [one for one in witnesses(theirs, decisions) if one.label >= 0 and one.index in noted]
    given, same = [], []
    for one, row in zip(marked, alignment.find(References.of(marked)).tolist(), strict=True):
        if row >= 0 and ours.labels[row] >= 0:
            given.append(numbering.given(noted[one.index], theirs))
            same.append(bool(given[-1]) and fits(given[-1], parts.values(row)))
    if not given:
        raise OtherDataError(
            _OTHER_INPUTS if alignment.proof else "This data has none of their ids."
        )
    kinds = check_targets(given, same, alignment.proven)
    return kinds, np.where(same, kinds, -1)


def _check_unproven(
    theirs: Identity, alignment: Alignment, before: np.ndarray, now: np.ndarray, ours: Labelled
) -> None:
    """No inputs vouch for the rows. The user's ids may, or labels in an order that is no chance."""
    data, here = theirs.data, ours.data
    own = data.get("ids") == here.get("ids") == "own"
    if alignment.proof == "differ" and not (own and _has_features(data) and "table" not in here):
        raise OtherDataError(_OTHER_INPUTS, by_inputs=True)
    if "table" in data and "table" in here and not own:
        raise OtherDataError(
            f"The table has changed, and has no ids by which to match the rows. {NO_DIGESTS}"
        )
    then, today = _places(data, theirs.rows), _places(here, len(ours))
    if then and today and today < then:
        raise OtherDataError(
            f"They name rows by their place among {then:,}, but these are places among {today:,}. "
            "Drop rows with Relabelled or a Subset, or pass the earlier ids=."
        )
    same = ours.identity is not None and theirs.fingerprint == ours.identity.fingerprint
    if same and (before == GONE).any():
        raise OtherDataError("They are for other classes.")
    if same and "varied_labels" not in data and "table" not in data:
        return  # version 1, which says no more
    rare = (before != GONE) & (before != Counter(before.tolist()).most_common(1)[0][0])
    agree = rare.sum() >= _FEWEST and (before == now)[rare].mean() > 0.5
    splits = {data.get("split"), here.get("split")} - {None}
    if here.get("varied_labels") and (same or agree):
        return
    if len(splits) < 2 and ((own and here.get("varied_ids")) or _scores_agree(theirs, ours)):
        return
    raise OtherDataError(
        "Only ids and labels could be compared, and another dataset of this shape would have "
        "the same." + f" {NO_DIGESTS}" * ("table" in data and "table" in here),
        by_inputs=True,
    )


def _scores_agree(theirs: Identity, ours: Labelled) -> bool:
    """Any two models find much the same rows hard."""
    if ours.scores is None or "scores" not in theirs.data:
        return False
    marked = References.of(witnesses(theirs))
    rows = ours.with_ids(marked)
    agree = correlated(
        marked, rows >= 0, theirs.data["scores"], rounded(ours.scores[rows[rows >= 0]])
    )
    return agree is not False


def _has_features(data: dict[str, Any]) -> bool:
    """Features change with the encoder, where a file, a text or a table's cell does not."""
    names = data.get("checksums", ["numbers"])
    return "table" not in data and any(name.endswith("numbers") for name in names)


def _places(data: dict[str, Any], rows: int) -> int | None:
    """Among how many rows the ids are places, if that is what they are."""
    return {"position": rows, "dataset": data.get("size")}.get(data.get("ids") or "")


def _check_in_place(decisions: list[Decision], ours: Labelled) -> None:
    ids = ours.ids.numpy() if isinstance(ours.ids, Tensor) else ours.ids
    for one in decisions:
        row = one.index
        if row >= len(ours) or (str(ids[row]), ours.labels[row]) != (one.id, one.label):
            raise ValueError(
                f"The fixes are damaged: this report has no row {row} with id {one.id!r} and "
                f"label {one.label}."
            )
        if one.target >= ours.num_classes:
            raise ValueError(
                f"The fixes give row {one.id!r} class {one.target}, but this report has "
                f"{ours.num_classes} classes."
            )


def _repeats(ours: Labelled, rows: np.ndarray) -> dict[int, list[int]]:
    """All the places of each row that a Subset repeats, by the first."""
    if ours.data.get("ids") != "dataset" or not isinstance(ours.ids, Tensor):
        return {}
    ids, groups = ours.ids.numpy(), defaultdict(list)
    for row in np.isin(ids, ids[rows[rows >= 0]]).nonzero()[0].tolist():
        groups[ids[row]].append(row)
    return {row: group for group in groups.values() for row in group}
