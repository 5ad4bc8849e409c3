"""The record of people's decisions: entries that are only ever added, and the data they are on."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from lightning_symnoise._tasks import Edits

VIEWS = ("keep", "relabel", "drop")
ACTIONS = (*VIEWS, "reopen", "skip", "undo")


class Decision(NamedTuple):
    """What a person said of one row, in the terms of the dataset that they saw.

    Attributes:
        action: One of `ACTIONS`. "relabel" comes with ``to``.
        uid: Names this entry in every file that it reaches.
        replaces: The entries on this row that the person had before them. "undo" voids these.
        key: The digest of the row's input, in hexadecimal.
        copy: For duplicates: the row's place among those with its key and label, and their number.
        dataset: Which of the record's datasets the other fields refer to.
        edits: Where targets have parts, what "relabel" changes. ``to`` is then 1.
    """

    index: int  # type: ignore[assignment]
    id: str
    label: int
    action: str
    to: int | None = None
    spot_check: bool = False
    uid: str = ""
    time: str | None = None
    by: str | None = None
    replaces: tuple[str, ...] = ()
    key: str | None = None
    copy: tuple[int, ...] = ()
    dataset: str = ""
    edits: Edits = ()

    @property
    def target(self) -> int:
        """The class that the row should have, or -1 for none."""
        return self.label if self.action == "keep" else -1 if self.to is None else self.to

    def entry(self) -> dict[str, Any]:
        """For JSON, without what is empty."""
        return {k: v for k, v in self._asdict().items() if v or k == "id" or type(v) is int}

    @staticmethod
    def of(entry: Mapping[str, Any]) -> "Decision":
        one = Decision(**{name: entry[name] for name in Decision._fields if name in entry})
        edits = tuple((part, before, after) for part, before, after in one.edits)
        return one._replace(replaces=tuple(one.replaces), copy=tuple(one.copy), edits=edits)


@dataclass(frozen=True)
class Identity:
    """Enough of a dataset to know it again: the head of a fixes file.

    Attributes:
        dataset: A digest of its ids, labels, split and inputs.
        fingerprint: A digest of its ids and labels alone.
        data: See "Fixes file" in the manual.
    """

    dataset: str
    fingerprint: str
    rows: int
    class_names: list[str] | None
    data: dict[str, Any]


@dataclass(frozen=True)
class Record:
    """Decisions by time, and their datasets by digest. A dataset that has changed is another."""

    datasets: dict[str, Identity] = field(default_factory=dict)
    decisions: tuple[Decision, ...] = ()

    def to_json(self) -> str:
        datasets = [asdict(one) for one in self.datasets.values()]
        return json.dumps({"datasets": datasets, "decisions": [d.entry() for d in self.decisions]})

    @staticmethod
    def from_json(text: str | bytes) -> "Record":
        stored = json.loads(text)
        datasets = {one["dataset"]: Identity(**one) for one in stored["datasets"]}
        return Record(datasets, tuple(map(Decision.of, stored["decisions"])))


def merged(records: Iterable[Record]) -> Record:
    """All entries of all records, whatever their order.

    An entry that someone edited under its old uid stands beside the original.
    """
    records = list(records)
    known = sorted(
        (one for record in records for one in record.datasets.values()),
        key=lambda one: (one.dataset, json.dumps(asdict(one), sort_keys=True)),
    )
    ordered = sorted(
        (one for record in records for one in record.decisions),
        key=lambda one: (one.time or "", one.uid, one.action, one.target, one.key or "", repr(one)),
    )
    distinct: dict[Any, Decision] = {}
    for one in ordered:
        name = one.uid, one.action, one.to, one.edits
        if name in distinct and distinct[name].replaces != one.replaces:
            one = one._replace(replaces=tuple(sorted({*one.replaces, *distinct[name].replaces})))
        distinct[name] = one
    decisions = tuple(distinct.values())
    used = {one.dataset for one in decisions}
    return Record({one.dataset: one for one in known if one.dataset in used}, decisions)
