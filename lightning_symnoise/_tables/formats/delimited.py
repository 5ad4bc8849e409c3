"""CSV and TSV. The copy is the original text, but for the cells and rows that change."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.formats.grid import SAMPLE, find_header, lay_out
from lightning_symnoise._tables.table import Edits, Table, check_rows, folded, read_text

_SEPARATORS = ",;\t|"


class _Dialect(NamedTuple):
    separator: str
    spaced: bool = False
    quoted: bool = True


def read_delimited(path: Path, label: str | None, encoding: str) -> Table:
    mark, text = read_text(path, encoding)
    # The default would refuse a long document in one cell.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = list(io.StringIO(text, newline=""))
    dialect = max((_Dialect(one) for one in _SEPARATORS), key=lambda one: _fit(lines, one, label))
    if sample := _sample(lines, dialect):
        names = sample[find_header(sample, label)]
        dialect = dialect._replace(spaced=all(name.startswith(" ") for name in names[1:]))
    try:
        grid, starts = _parse(lines, dialect, path)
    except csv.Error as error:
        if dialect.separator != "\t":
            raise ValueError(str(error)) from error
        # Many programs write TSV without quoting, and then a quotation mark is just text.
        dialect = dialect._replace(quoted=False)
        grid, starts = _parse(lines, dialect, path)

    layout = lay_out(grid, label)
    width = len(grid[layout.header])
    for row in layout.rows:
        if "".join(grid[row][width:]).strip():
            raise ValueError(
                f"Line {starts[row] + 1} of {path} has {len(grid[row])} cells, but the header in "
                f"line {starts[layout.header] + 1} has {width}: {grid[layout.header]!r:.300}. A "
                f"cell that holds {dialect.separator!r} needs quotation marks around it."
            )
    if short := [row for row in layout.rows if len(grid[row]) < width]:
        layout.notes.append(
            f"{len(short):,} row(s) have fewer cells than the header, first in line "
            f"{starts[short[0]] + 1}. Their last cells were read as empty."
        )
    rows, places = layout.rows, layout.places

    def write(edits: Edits, out: Path) -> None:
        records = ["".join(lines[starts[n] : starts[n + 1]]) for n in range(len(starts) - 1)]
        place = places[edits.label]
        cells = {one: _split(records[rows[one]], dialect)[0] for one in set(edits.donors.values())}
        for row, donor in edits.donors.items():
            fields, end = _split(records[rows[row]], dialect)
            fields += [""] * (place + 1 - len(fields))
            fields[place] = cells[donor][place]
            records[rows[row]] = dialect.separator.join(fields) + end
        for row in edits.dropped:
            records[rows[row]] = ""
        with atomic_write(out) as file:
            file.write((mark + "".join(records)).encode(encoding))

    return Table(layout.columns, write, layout.notes)


def _reader(lines: list[str], dialect: _Dialect, strict: bool) -> Iterator[tuple[list[str], int]]:
    """Each record's cells, with the number of lines read so far."""
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        skipinitialspace=dialect.spaced,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=strict,
    )
    return ((cells, reader.line_num) for cells in reader)


def _sample(lines: list[str], dialect: _Dialect) -> list[list[str]]:
    with suppress(csv.Error):  # the full reading reports it, with its line
        filled = (cells for cells, _ in _reader(lines, dialect, False) if "".join(cells).strip())
        return list(islice(filled, SAMPLE))
    return []


def _fit(lines: list[str], dialect: _Dialect, label: str | None) -> tuple[bool, int, int]:
    """The right separator sets the label's name apart, and gives most rows one width."""
    rows = [row for row in _sample(lines, dialect) if len(row) > 1]
    if not rows:
        return False, 0, 0
    width, count = Counter(map(len, rows)).most_common(1)[0]
    named = label is not None and folded(label) in map(folded, rows[find_header(rows, label)])
    return named, count, width


def _parse(lines: list[str], dialect: _Dialect, path: Path) -> tuple[list[list[str]], list[int]]:
    """The records, and the line at which each one starts."""
    grid, starts, filled = [], [0], 0
    try:
        for cells, end in _reader(lines, dialect, True):
            grid.append(cells)
            starts.append(end)
            filled += any(cells)
            check_rows(filled - SAMPLE, path)
    except csv.Error as error:
        raise csv.Error(
            f"The row in line {starts[-1] + 1} of {path} has a quotation mark that isn't closed, "
            f'or one inside a cell that isn\'t doubled as "" ({error}).'
        ) from error
    return grid, starts


def _split(record: str, dialect: _Dialect) -> tuple[list[str], str]:
    """A record's fields as they are written, and its line end."""
    body = record.rstrip("\r\n")
    plain = f"[^{re.escape(dialect.separator)}]*"
    quoted = " *" * dialect.spaced + '"[^"]*(?:""[^"]*)*"'
    pattern = re.compile(f"{quoted}|{plain}" if dialect.quoted else plain)
    fields, start = [], 0
    while start <= len(body) and (match := pattern.match(body, start)):
        fields.append(match[0])
        start = match.end() + 1
    return fields, record[len(body) :]
