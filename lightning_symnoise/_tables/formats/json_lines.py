"""JSON Lines. The copy is the original text, but for the values and lines that change."""

import io
import json
import re
from pathlib import Path

from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.table import Edits, Table, as_column, check_rows, read_text

_BETWEEN = re.compile(r"[\s,:]*")


def read_json_lines(path: Path, encoding: str) -> Table:
    mark, text = read_text(path, encoding)
    lines = list(io.StringIO(text, newline=""))
    rows = [number for number, line in enumerate(lines) if line.strip()]
    check_rows(len(rows), path)
    records = [_record(lines[number], f"Line {number + 1} of {path}") for number in rows]
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: as_column([record.get(name) for record in records]) for name in names}

    def write(edits: Edits, out: Path) -> None:
        copy = list(lines)
        for row, donor in edits.donors.items():
            line, source = lines[rows[row]], lines[rows[donor]]
            value = source[_spans(source)[edits.label]]
            spans = _spans(line)
            if (span := spans.get(edits.label)) is None:
                span = slice(line.rindex("}"), line.rindex("}"))
                value = f"{', ' * bool(spans)}{json.dumps(edits.label)}: {value}"
            copy[rows[row]] = line[: span.start] + value + line[span.stop :]
        for row in edits.dropped:
            copy[rows[row]] = ""
        with atomic_write(out) as file:
            file.write((mark + "".join(copy)).encode(encoding))

    return Table(columns, write)


def _record(line: str, where: str) -> dict[str, object]:
    advice = "JSON Lines has one whole object, {...}, on each line."
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise ValueError(f"{where} is not valid JSON ({cause}). {advice}") from error
    if not isinstance(record, dict):
        raise ValueError(f"{where} holds a {type(record).__name__}. {advice}")
    return record


def _spans(line: str) -> dict[str, slice]:
    """Where the value of each of a valid object's own keys stands."""

    def skip(place: int) -> int:
        gap = _BETWEEN.match(line, place)
        return gap.end() if gap else place

    decode, spans = json.JSONDecoder().raw_decode, {}
    end = line.index("{") + 1
    while line[start := skip(end)] != "}":
        key, end = decode(line, start)
        _, end = decode(line, start := skip(end))
        spans[key] = slice(start, end)
    return spans
