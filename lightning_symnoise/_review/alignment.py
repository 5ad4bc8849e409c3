"""Where the rows of an earlier dataset are now, and whether their inputs show it to be this one."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lightning_symnoise._datasets import Content
from lightning_symnoise._report import BaseReport, Decision, Identity
from lightning_symnoise._review.identity import as_number, copies_of

_SIGNIFICANT = 4  # standard deviations of a correlation between unrelated rows
_MOSTLY = 0.9
# Of the rows that two datasets could share. A few test images often turn up in a training set.
_LEAST_SHARED, _LEAST_SHARED_BY_SPLITS = 0.05, 0.5


class OtherDataError(ValueError):
    """Decisions are for other data. The message is a sentence that says how that shows.

    Attributes:
        by_inputs: Whether ids and labels agree, so that the user may know better.
    """

    def __init__(self, message: str, by_inputs: bool = False) -> None:
        super().__init__(message)
        self.by_inputs = by_inputs


class References(NamedTuple):
    """Rows of the earlier dataset, in columns named as in `Decision`. A missing key is 0."""

    positions: np.ndarray
    ids: np.ndarray
    labels: np.ndarray
    keys: np.ndarray
    copies: np.ndarray

    @staticmethod
    def of(rows: Sequence[Decision]) -> "References":
        return References(
            np.array([one.index for one in rows], np.int64),
            np.array([one.id for one in rows], object),
            np.array([one.label for one in rows], np.int64),
            np.array([as_number(one.key) for one in rows], np.int64),
            np.array([one.copy or (0, 0) for one in rows], np.int64).reshape(-1, 2),
        )


def references_of(report: BaseReport, needed: np.ndarray) -> References:
    """All of a report's rows. The inputs of those that the mask names are read if need be."""
    rows, labels, keys = (
        np.arange(len(report)),
        report.labels.numpy(),
        np.zeros(len(report), np.int64),
    )
    if report._content is not None:
        report._content.keys_at(rows[needed])
        keys = report._content.keys
    ids = report.ids.numpy() if isinstance(report.ids, Tensor) else np.array(report.ids, object)
    return References(rows, ids, labels, keys, copies_of(keys, labels, rows))


def witnesses(identity: Identity, decisions: Iterable[Decision] = ()) -> list[Decision]:
    """A dataset's reference rows, as decisions to keep them. One that was relabelled has -1."""
    changed = {one.index for one in decisions if one.action == "relabel"}
    rows = identity.data.get("witnesses") or []
    rows = [(row, name, -1 if row in changed else label) for row, name, label in rows]
    keys = identity.data.get("keys") or [[]] * len(rows)
    return [
        Decision(*row, action="keep", key=key[0] if key else None, copy=tuple(key[1:]))  # type: ignore[misc]
        for row, key in zip(rows, keys, strict=True)
    ]


@dataclass
class Rows:
    """The data at hand: a report, a table or a dataset.

    Attributes:
        data: As much of `Identity.data` as is known.
        by_position: Whether ``ids`` only count the rows, as their own are not at hand.
    """

    ids: Tensor | list[str]
    content: Content | None
    data: dict[str, Any]
    by_position: bool = field(default=False, kw_only=True)

    def __len__(self) -> int:
        return len(self.ids)

    def with_ids(self, wanted: References) -> np.ndarray:
        """The first row that has each id, or -1."""
        (index, rows), ids = self._index, wanted.positions if self.by_position else wanted.ids
        if not isinstance(self.ids, Tensor):
            ids = np.array(list(map(str, ids.tolist())), object)
        elif ids.dtype == object:
            ids = np.array([_whole(one) for one in ids.tolist()], np.int64)
        return np.append(rows, -1)[index.get_indexer(ids)]

    def keys_at(self, rows: np.ndarray) -> np.ndarray:
        keys = np.zeros(len(rows), np.int64)
        if self.content is not None:
            keys[rows >= 0] = self.content.keys_at(rows[rows >= 0])
        return keys

    @cached_property
    def _index(self) -> tuple[Any, np.ndarray]:
        import pandas as pd

        ids = self.ids.numpy() if isinstance(self.ids, Tensor) else np.array(self.ids, object)
        first = ~(index := pd.Index(ids, dtype=ids.dtype)).duplicated()
        return index[first], first.nonzero()[0]


@dataclass
class Alignment:
    """How to find rows.

    Attributes:
        proof: "position" for the very same rows; "keys" if they share inputs; "checksums" if the
            inputs were transformed; "differ" if they seem unrelated; None if nothing compares.
        ids_hold: Whether an id still names the row that it did.
        shifted: Whether some may not, as ids that count the rows close up when one is dropped.
    """

    rows: Rows
    proof: str | None
    ids_hold: bool = True
    own_ids: bool = False
    shifted: bool = False

    @property
    def proven(self) -> bool:
        return self.proof not in (None, "differ")

    def find(
        self, wanted: References, labels_at: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """Each reference's row, or -1. ``labels_at`` tells duplicates apart, in their numbering."""
        if self.proof == "position":
            return wanted.positions
        by_id = self.rows.with_ids(wanted)
        if self.proof != "keys":
            return by_id
        found, known = np.full(len(by_id), -1), wanted.keys != 0
        if self.ids_hold:
            keys = self.rows.keys_at(np.where(known, by_id, -1))
            found = np.where((keys == wanted.keys) | (keys == 0), by_id, -1)
            if self.shifted and labels_at is not None:
                found[wanted.copies[:, 1] > 0] = -1  # another copy may have taken its place
        lost = ((found < 0) & known).nonzero()[0]
        found[lost] = self._by_key(References(*(one[lost] for one in wanted)), labels_at)
        # The user's id says that it is the same row, whose input was edited.
        edited = self.ids_hold and self.own_ids and not self.shifted
        return np.where(found < 0, by_id, found) if edited else found

    def is_another_copy(self, one: Decision, label: int, target: int, now: int) -> bool:
        """Whether the row found for a duplicate has a label that neither it nor its fix had."""
        by_place = self.proof == "keys" and not self.own_ids
        return by_place and bool(one.copy) and label >= 0 and now not in (label, target)

    def _by_key(
        self, wanted: References, labels_at: Callable[[np.ndarray], np.ndarray] | None
    ) -> np.ndarray:
        assert self.rows.content is not None
        keys = self.rows.content.keys
        order = np.isin(keys, wanted.keys).nonzero()[0]
        order = order[keys[order].argsort(kind="stable")]
        starts, stops = (keys[order].searchsorted(wanted.keys, side) for side in ("left", "right"))
        alone = (stops - starts == 1) & (wanted.copies[:, 1] == 0)
        found = np.where(alone, np.append(order, -1)[starts], -1)
        if labels_at is not None:
            labels = np.full(len(order), -1)
            for at in (~alone & (stops > starts)).nonzero()[0]:
                span = slice(starts[at], stops[at])
                if (labels[span] < 0).all():
                    labels[span] = labels_at(order[span])
                # Copies with one label can stand for each other, unless some have come or gone.
                same = order[span][labels[span] == wanted.labels[at]]
                if len(same) == max(wanted.copies[at, 1], 1):
                    found[at] = same[wanted.copies[at, 0]]
        return found


def align(theirs: Identity, ours: Rows) -> Alignment:
    own = theirs.data.get("ids") == ours.data.get("ids") == "own"
    tables = [one.get("table", {}) for one in (theirs.data, ours.data)]
    if tables[0].get("digest", 0) == tables[1].get("digest") and theirs.rows == len(ours):
        if tables[0].get("label") != tables[1].get("label"):
            raise OtherDataError(f"They are for the column {tables[0].get('label')!r}.")
        return Alignment(ours, "position")
    if ours.content is None or not theirs.data.get("checksums"):
        return Alignment(ours, "differ" if _sums_differ(theirs.data, ours.data) else None)

    marked = References.of(witnesses(theirs))
    rows = ours.with_ids(marked)
    paired, keys = rows >= 0, ours.keys_at(rows)
    # Only a key that no other row had shows anything.
    single, compared = (marked.keys != 0) & (marked.copies[:, 1] == 0), (keys != 0) & paired
    same = compared & (keys == marked.keys)
    unmoved = compared.any() and same.sum() >= _MOSTLY * compared.sum()
    shifted = _has_shifted(theirs, ours, marked.keys[compared & ~same], own)
    if unmoved and (same & single).any():
        return Alignment(ours, "keys", True, own, shifted)

    now = ours.content.checksums_at(rows[paired])
    shared = theirs.data["checksums"].keys() & (now or ours.content.checksums).keys()
    if shared and not unmoved:
        ours.content.read_all_if_quick()
    votes = [
        correlated(marked, paired, theirs.data["checksums"][name], now[name])
        for name in shared & now.keys()
    ]
    related = votes.count(True) > votes.count(False)
    if unmoved:
        return Alignment(ours, "keys" if related else None, True, own, shifted)
    if shared and not related:
        ours.content.read_all()
    present = np.isin(marked.keys[single], ours.content.keys)
    if present.sum() > _least_shared(theirs, ours) * len(present):
        # Ids hold if the rows that have lost theirs are gone or edited, rather than elsewhere.
        moved = present & (compared & ~same)[single]
        hold = bool(same.any() and moved.sum() <= (1 - _MOSTLY) * same.sum())
        if not related or moved.any() or present.mean() > 0.5:
            return Alignment(ours, "keys", hold, own, shifted)
    if related:
        return Alignment(ours, "checksums")
    return Alignment(ours, "differ" if shared or all(tables) else None)


def correlated(
    marked: References, paired: np.ndarray, before: Sequence[int], now: np.ndarray
) -> bool | None:
    """Whether numbers rank the reference rows of each class as before. None if they can't say."""
    import pandas as pd

    columns = {"before": np.array(before)[paired], "now": now, "index": marked.positions[paired]}
    table, labels = pd.DataFrame(columns), marked.labels[paired]
    known = (table["before"] >= 0) & table["now"].notna() & (labels >= 0)
    ranked = table[known].rank()
    centred = ranked - ranked.groupby(labels[known]).transform("mean")
    r = centred.corr()
    # Any two tables that are sorted by a column agree on it.
    if not centred[["before", "now"]].any(axis=None) or abs(r["before"]["index"]) > _MOSTLY:
        return None
    freedom = len(centred) - len(set(labels[known]))
    return bool(r["before"]["now"] * freedom**0.5 > _SIGNIFICANT or r["before"]["now"] > 0.999)


def _has_shifted(theirs: Identity, ours: Rows, displaced: np.ndarray, own: bool) -> bool:
    """``displaced`` are the keys of the reference rows whose ids now name other inputs."""
    assert ours.content is not None
    fewer = (ours.data.get("size") or len(ours)) < (theirs.data.get("size") or theirs.rows)
    moved = np.isin(displaced[displaced != 0], ours.content.keys).any()
    return bool(fewer or moved) and (not own or _are_serial(ours.ids))


def _are_serial(ids: Tensor | list[str]) -> bool:
    """Ids that last would have gaps where rows were dropped."""
    numbers = ids if isinstance(ids, Tensor) else [_whole(re.sub(r"\D", "", one)) for one in ids]
    return bool((np.diff(np.asarray(numbers)) == 1).all())


def _least_shared(theirs: Identity, ours: Rows) -> float:
    splits = {theirs.data.get("split"), ours.data.get("split")} - {None}
    least = _LEAST_SHARED_BY_SPLITS if len(splits) > 1 else _LEAST_SHARED
    return least * min(len(ours) / theirs.rows, 1)


def _sums_differ(theirs: dict[str, Any], ours: dict[str, Any]) -> bool:
    """Version 1 noted a few rows of an array that was audited."""
    one, other = theirs.get("inputs", {}), ours.get("inputs", {})
    if one.get("batch", True) or other.get("batch", True) or one["rows"] != other["rows"]:
        return False
    return bool(np.isclose(one["sums"], other["sums"], rtol=1e-3).mean() < 0.5)


def _whole(name: str) -> int:
    """Text that is no number gives one that no row has."""
    digits = name.removeprefix("-")
    return (
        int(name) if digits.isdecimal() and len(digits) < 20 and int(digits) < 2**63 else -(2**63)
    )
