"""A record of decisions as a JSON file, which the review page writes too."""

import json
import re
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import ACTIONS, Decision, Identity, Record
from lightning_symnoise._review.identity import released_identity
from lightning_symnoise._tasks import TASKS, Edits

FORMAT = "lightning-symnoise/fixes"
VERSION = 2
_NONE = type(None)


class Fixes(NamedTuple):
    """A record, and the digest of the dataset that it was last saved for."""

    record: Record
    main: str

    @property
    def identity(self) -> Identity:
        return self.record.datasets[self.main]


def header(identity: Identity) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **asdict(identity)}


def released_uid(one: Decision, fingerprint: str) -> str:
    """For a decision that has none. It is the same wherever that decision was kept."""
    return f"v1.{fingerprint[:8]}.{one.index}.{one.target}{'s' * one.spot_check}"


def write_fixes(identity: Identity, record: Record, path: PathLike) -> None:
    """Atomically, with one decision a line."""
    others = [asdict(one) for one in record.datasets.values() if one.dataset != identity.dataset]
    start = json.dumps(header(identity) | {"other_datasets": others})[:-1]
    lines = ",\n".join(
        json.dumps(
            one._replace(dataset="" if one.dataset == identity.dataset else one.dataset).entry()
        )
        for one in record.decisions
    )
    with atomic_write(path) as file:
        file.write(f'{start}, "decisions": [\n{lines}\n]}}\n'.encode())


def is_report(path: PathLike) -> bool:
    """safetensors starts with its header's length in eight bytes; a checkpoint is a zip archive."""
    with open(path, "rb") as file:
        start = file.read(10)
    return start[5:9] == b"\0\0\0{" or start.startswith(b"PK\x03\x04")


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
    main = _identity(content)
    others = map(_identity, _field(content, "other_datasets", list, _NONE) or ())
    datasets = {one.dataset: one for one in (*others, main)}
    decisions: dict[Any, Decision] = {}
    for number, entry in enumerate(_field(content, "decisions", list)):
        try:
            one = _decision(entry, datasets, main)
        except ValueError as error:
            raise ValueError(f"in decision {number}, {error}") from None
        if one.uid:
            decisions[number] = one
        else:  # of these, a row's last counts
            uid = released_uid(one, datasets[one.dataset].fingerprint)
            decisions[one.dataset, one.index] = one._replace(uid=uid)
    return Fixes(Record(datasets, tuple(decisions.values())), main.dataset)


def _identity(content: Any) -> Identity:
    rows = _number(_object(content), "rows", 0)
    names = _field(content, "class_names", list, _NONE)
    data = content["data"] if isinstance(content.get("data"), dict) else {}
    for key in ("table", "inputs", "checksums"):
        if key in data:
            _field(data, key, dict)
    marked = _field(data, "witnesses", list, _NONE) or ()
    for one in marked:
        kinds = list(map(type, one)) if isinstance(one, list) else None
        if kinds != [int, str, int] or not 0 <= one[0] < rows:
            raise ValueError(f'"witnesses" holds {one!r:.60}.')
    columns = [data[key] for key in ("keys", "scores", "targets") if key in data]
    for column in (*columns, *data.get("checksums", {}).values()):
        if not isinstance(column, list) or len(column) != len(marked):
            raise ValueError('"data" does not have one value for each of its "witnesses".')
    if "task" in data:
        _check_task(data)
    parts = _field(content, "fingerprint", str), rows, names and list(map(str, names)), data
    digest = _field(content, "dataset", str, _NONE)
    return Identity(digest, *parts) if digest else released_identity(*parts)


def _check_task(data: dict[str, Any]) -> None:
    if _field(data, "task", str) not in TASKS:
        raise ValueError(f'"task" is {data["task"]!r:.60}.')
    _number(data, "width", 1)
    _field(data, "made", list, _NONE)
    for target in data.get("targets", ()):
        pairs = target if isinstance(target, list) else [None]
        kinds = [list(map(type, one)) if isinstance(one, list) else None for one in pairs]
        if any(one not in ([int, int], [int, float]) for one in kinds):
            raise ValueError(f'"targets" holds {target!r:.60}.')


def _decision(entry: Any, datasets: dict[str, Identity], main: Identity) -> Decision:
    action = _object(entry).get("action")
    if action not in ACTIONS:
        raise ValueError(f'"action" must be one of {", ".join(ACTIONS)}, but is {action!r:.60}.')
    dataset = _field(entry, "dataset", str, _NONE) or main.dataset
    time, key = _field(entry, "time", str, _NONE), _field(entry, "key", str, _NONE)
    copy = tuple(_field(entry, "copy", list, _NONE) or ())
    if dataset not in datasets:
        raise ValueError(f'"dataset" is {dataset!r:.60}, which the file does not describe.')
    if key is not None and not re.fullmatch("[0-9a-f]{16}", key):
        raise ValueError(f'"key" is {key!r:.60}.')
    if copy and (list(map(type, copy)) != [int, int] or not 0 <= copy[0] < copy[1] < 2**63):
        raise ValueError(f'"copy" is {copy!r:.60}.')
    if time is not None:
        datetime.fromisoformat(time.replace("Z", "+00:00"))
    return Decision(
        _number(entry, "index", 0, datasets[dataset].rows),
        str(_field(entry, "id", str, int)),
        _number(entry, "label", -1),
        action,
        _number(entry, "to", 0) if action == "relabel" else None,
        bool(_field(entry, "spot_check", bool, _NONE)),
        _field(entry, "uid", str, _NONE) or "",
        time,
        _field(entry, "by", str, _NONE) or None,
        tuple(map(str, _field(entry, "replaces", list, _NONE) or ())),
        key,
        copy,
        dataset,
        _edits(entry, datasets[dataset]) if action == "relabel" else (),
    )


def _edits(entry: dict[str, Any], identity: Identity) -> Edits:
    if "task" not in identity.data:
        return ()
    edits = _field(entry, "edits", list)
    for edit in edits or [edits]:
        numbers = isinstance(edit, list) and all(type(one) in (int, float) for one in edit)
        sound = numbers and len(edit) == 3 and type(edit[0]) is int and edit[0] >= 0
        if not sound or not all(abs(one) < 1e38 for one in edit):
            raise ValueError(f'"edits" holds {edit!r:.60}.')
    return tuple(sorted(map(tuple, edits)))


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"an object was expected, but there is {value!r:.60}.")
    return value


def _field(entry: dict[str, Any], key: str, *kinds: type) -> Any:
    if type(entry.get(key)) not in kinds:
        raise ValueError(f'"{key}" is {repr(entry[key])[:60] if key in entry else "missing"}.')
    return entry.get(key)


def _number(entry: dict[str, Any], key: str, start: int, stop: int = 2**63) -> int:
    value: int = _field(entry, key, int)
    if not start <= value < stop:
        raise ValueError(f'"{key}" is {value}, which is out of range.')
    return value
