"""A person's decisions as a small JSON file, which the review page writes too."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import BaseReport
from lightning_symnoise._review.signature import dataset_signature

FORMAT = "lightning-symnoise/fixes"
VERSION = 1


class Decision(NamedTuple):
    """What a person said of one row. ``action`` is "keep", "relabel" (with ``to``) or "drop"."""

    index: int  # type: ignore[assignment]
    id: str
    label: int
    action: str
    to: int | None = None
    spot_check: bool = False

    @property
    def target(self) -> int:
        """The class that the row should have, or -1 for none."""
        return self.label if self.action == "keep" else -1 if self.to is None else self.to


@dataclass(frozen=True)
class Fixes:
    """A fixes file. It holds one decision a row, the last that the file gives."""

    fingerprint: str
    rows: int
    class_names: tuple[str, ...] | None
    data: dict[str, Any]
    decisions: tuple[Decision, ...]

    @property
    def reference_rows(self) -> list[Decision]:
        """Rows whose labels tell this data from other data, as decisions to keep them."""
        return [Decision(*one, action="keep") for one in self.data.get("witnesses", ())]  # type: ignore[misc]


def header(report: BaseReport) -> dict[str, Any]:
    """All of a fixes file but its decisions."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "fingerprint": report.fingerprint,
        "rows": len(report),
        "class_names": None if report.class_names is None else list(report.class_names),
        "data": dataset_signature(report),
    }


def write_fixes(
    report: BaseReport, decisions: Iterable[Decision | Mapping[str, Any]], path: PathLike
) -> None:
    """Write decisions on a report's rows, atomically, one a line."""
    lines = []
    for one in decisions:
        entry = one._asdict() if isinstance(one, Decision) else one
        lines.append(json.dumps({k: v for k, v in entry.items() if not (v is None or v is False)}))
    listed = ",\n".join(lines)
    with atomic_write(path) as file:
        file.write(f'{json.dumps(header(report))[:-1]}, "decisions": [\n{listed}\n]}}\n'.encode())


def read_fixes(path: PathLike) -> Fixes:
    """Any other file raises a ``ValueError`` that says why."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a fixes file, or it is damaged or cut short ({error})."
        ) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is JSON, but not a fixes file of lightning-symnoise.")
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this lightning-symnoise reads versions "
            f"up to {VERSION}. Upgrade lightning-symnoise to read it."
        )
    try:
        return _parsed(content)
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _parsed(content: dict[str, Any]) -> Fixes:
    _number(content, "version", 1, VERSION + 1)
    rows = _number(content, "rows", 0)
    names = _field(content, "class_names", list, type(None))
    data = content["data"] if isinstance(content.get("data"), dict) else {}
    for one in _field(data, "witnesses", list, type(None)) or ():
        kinds = list(map(type, one)) if isinstance(one, list) else None
        if kinds != [int, str, int] or not 0 <= one[0] < rows:
            raise ValueError(f'"witnesses" holds {one!r:.60}.')
    decisions = {}
    for number, entry in enumerate(_field(content, "decisions", list)):
        try:
            decision = _decision(entry, rows)
        except ValueError as error:
            raise ValueError(f"in decision {number}, {error}") from None
        decisions[decision.index] = decision
    return Fixes(
        _field(content, "fingerprint", str),
        rows,
        None if names is None else tuple(map(str, names)),
        data,
        tuple(decisions.values()),
    )


def _decision(entry: Any, rows: int) -> Decision:
    if not isinstance(entry, dict):
        raise ValueError(f"an object was expected, but there is {entry!r:.60}.")
    action = entry.get("action")
    if action not in ("keep", "relabel", "drop"):
        raise ValueError(f'"action" must be "keep", "relabel" or "drop", but is {action!r:.60}.')
    return Decision(
        _number(entry, "index", 0, rows),
        str(_field(entry, "id", str, int)),
        _number(entry, "label", -1),
        action,
        _number(entry, "to", 0) if action == "relabel" else None,
        bool(_field(entry, "spot_check", bool, type(None))),
    )


def _field(entry: dict[str, Any], key: str, *kinds: type) -> Any:
    if type(entry.get(key)) not in kinds:
        raise ValueError(f'"{key}" is {repr(entry[key])[:60] if key in entry else "missing"}.')
    return entry.get(key)


def _number(entry: dict[str, Any], key: str, start: int, stop: int = 2**63) -> int:
    value: int = _field(entry, key, int)
    if not start <= value < stop:
        raise ValueError(f'"{key}" is {value}, which is out of range.')
    return value
