"""JSON Lines and JSON arrays. The copy is the original text, but for what changes."""

import json
import re
from pathlib import Path
from typing import Any

from lightning_symnoise._tables.formats.text import Text
from lightning_symnoise._tables.table import Edits, Table, as_column, check_rows

_BETWEEN = re.compile(r"[\s,:]*")
_LINE_END = re.compile(r"[ \t,]*(\r\n|\r|\n)?")
_DECODER = json.JSONDecoder()
_ADVICE = (
    "Each row must be an object, {...}, on a line of its own or in one array, as pandas writes "
    'with orient="records".'
)


def read_records(text: Text) -> Table:
    body = text.body
    found, in_array = _rows(text)
    records, places = [one for one, _ in found], [place for _, place in found]
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: as_column([record.get(name) for record in records]) for name in names}

    def write(edits: Edits, out: Path) -> None:
        rows = [body[place] for place in places]
        new = [
            (row, edits.label, rows[donor][_members(rows[donor], 0)[edits.label]])
            for row, donor in edits.donors.items()
        ]
        new += [
            (row, name, json.dumps(cell.like(records[row].get(name)), ensure_ascii=body.isascii()))
            for name, cells in edits.cells.items()
            for row, cell in cells.items()
        ]
        for row, name, value in new:
            spans = _members(rows[row], 0)
            if (span := spans.get(name)) is None:
                span = slice(len(rows[row]) - 1, len(rows[row]) - 1)
                value = f"{', ' * bool(spans)}{json.dumps(name)}: {value}"
            rows[row] = rows[row][: span.start] + value + rows[row][span.stop :]
        ends = [place.start for place in places[1:]] + [len(body)]
        gaps = [body[place.stop : end] for place, end in zip(places, ends, strict=True)]
        if in_array:  # the last row that stays closes it
            gaps[max(set(range(len(rows))) - edits.dropped, default=-1)] = gaps[-1]
        for row in edits.dropped:
            rows[row], gaps[row] = "", "" if in_array else _LINE_END.sub("", gaps[row], count=1)
        pieces = (piece for pair in zip(rows, gaps, strict=True) for piece in pair)
        text.save(body[: places[0].start] + "".join(pieces), out)

    return Table(columns, write)


def _rows(text: Text) -> tuple[list[tuple[Any, slice]], bool]:
    """Each row with its place in the text, and whether they stand in an array."""
    body = text.body
    try:
        found = _values(body, 0, len(body), text.path)
    except (ValueError, RecursionError) as error:
        if not isinstance(error, json.JSONDecodeError):
            raise ValueError(f"{text.path} can't be read: {error}") from error
        line = body.count("\n", 0, min(error.pos, len(body.rstrip()))) + 1
        raise ValueError(
            f"Line {line} of {text.path} is not valid JSON ({error.msg}). {_ADVICE}"
        ) from error
    array = None
    if len(found) == 1 and isinstance(whole := found[0][0], list):
        array = found[0][1]
    elif len(found) == 1 and isinstance(whole, dict):
        # Such as {"version": 1, "data": [...]}.
        keys = [k for k, one in whole.items() if isinstance(one, list) and dict in map(type, one)]
        if len(keys) == 1:
            array = _members(body, found[0][1].start)[keys[0]]
        elif keys or all(isinstance(one, list | dict) for one in whole.values()):
            raise ValueError(f"{text.path} holds one object, of {list(whole)!r:.200}. {_ADVICE}")
    if array is not None:
        found = _values(body, array.start + 1, array.stop - 1, text.path)
    for value, place in found:
        if not isinstance(value, dict):
            line = body.count("\n", 0, place.start) + 1
            raise ValueError(f"Line {line} of {text.path} holds {value!r:.60}. {_ADVICE}")
    return found, array is not None


def _values(body: str, start: int, stop: int, path: Path) -> list[tuple[Any, slice]]:
    """The values that follow each other in a stretch of the text, and their places."""
    found: list[tuple[Any, slice]] = []
    while (gap := _BETWEEN.match(body, start)) and gap.end() < stop:
        value, start = _DECODER.raw_decode(body, gap.end())
        found.append((value, slice(gap.end(), start)))
        check_rows(len(found), path)
    return found


def _members(body: str, start: int) -> dict[str, slice]:
    """Where the value of each key of the object at ``start`` stands."""
    parts = _values(body, start + 1, _DECODER.raw_decode(body, start)[1] - 1, Path())
    return {key: place for (key, _), (_, place) in zip(parts[::2], parts[1::2], strict=True)}
