"""CSV and TSV. The copy is the original text, but for the cells and rows that change."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from lightning_symnoise._tables.formats.grid import SAMPLE, find_header, lay_out
from lightning_symnoise._tables.formats.text import Text
from lightning_symnoise._tables.table import Edits, Reading, Table, check_rows, folded

_SEPARATORS = ",;\t|"


class _Dialect(NamedTuple):
    separator: str
    spaced: bool = False
    quoted: bool = True


def read_delimited(text: Text, reading: Reading) -> Table:
    path, label, headed = text.path, reading.label, reading.header
    if headed is None and text.suffix == ".data" and (label is None or label.isdigit()):
        headed = False
    # The default would refuse a long document in one cell.
    csv.field_size_limit(max(csv.field_size_limit(), len(text.body)))
    lines = list(io.StringIO(text.body, newline=""))
    dialect = _dialect(lines, None if headed is False else label, reading.quotes is not False)
    notes, doubt = [], ""
    try:
        grid, starts = _parse(lines, dialect, path)
        stray = reading.quotes is None and _stray_quotes(lines, starts, dialect)
    except csv.Error as error:
        if dialect.separator != "\t" or reading.quotes:
            raise ValueError(f"{error} If they are just text, pass --no-quotes.") from error
        stray = "Some quotation marks enclose no cell"
    if stray and dialect.separator == "\t":
        # Many programs write TSV without quoting, and then a quotation mark is just text.
        dialect = dialect._replace(quoted=False)
        grid, starts = _parse(lines, dialect, path)
        notes.append(f"{stray}, so all were read as text. --quotes would change that.")
    elif stray:
        doubt = f"{stray}. Pass --no-quotes if they are just text, or --quotes if that is one cell."
    if headed is not False and (top := _above_row_names(grid, label)) is not None:
        grid[top].insert(0, "")
        notes.append("The header is one cell short, so the first cells were read as row names.")

    layout = lay_out(grid, label, headed)
    width = len(grid[layout.header])
    for row in layout.rows:
        if "".join(grid[row][width:]).strip():
            raise ValueError(
                f"Line {starts[row] + 1} of {path} has {len(grid[row])} cells, but line "
                f"{starts[layout.header] + 1} has {width}: {grid[layout.header]!r:.300}. A "
                f"cell that holds {dialect.separator!r} needs quotation marks around it."
            )
    if short := [row for row in layout.rows if len(grid[row]) < width]:
        layout.notes.append(
            f"{len(short):,} row(s) have fewer cells than the header, first in line "
            f"{starts[short[0]] + 1}. Their last cells were read as empty."
        )
    rows, places = layout.rows, layout.places

    def write(edits: Edits, out: Path) -> None:
        if doubt and any(starts[rows[row] + 1] > starts[rows[row]] + 1 for row in edits.dropped):
            raise ValueError(f"{doubt} Give that option to `symnoise audit --fixes` first.")
        records = ["".join(lines[starts[n] : starts[n + 1]]) for n in range(len(starts) - 1)]
        place = places[edits.label]
        cells = {one: _split(records[rows[one]], dialect)[0] for one in set(edits.donors.values())}
        new = [(row, place, cells[donor][place]) for row, donor in edits.donors.items()]
        for name, own in edits.cells.items():
            for row, one in own.items():
                old = _split(records[rows[row]], dialect)[0][places[name] :][:1]
                new.append((row, places[name], _field(one.text, "".join(old), dialect)))
        for row, place, cell in new:
            fields, end = _split(records[rows[row]], dialect)
            fields += [""] * (place + 1 - len(fields))
            indent = re.match(" *", fields[place]) if dialect.separator == " " else None
            fields[place] = indent[0] + cell.lstrip(" ") if indent else cell
            records[rows[row]] = dialect.separator.join(fields) + end
        for row in edits.dropped:
            records[rows[row]] = ""
        text.save("".join(records), out)

    notes, doubts = notes + layout.notes, doubt or layout.doubt
    return Table(
        layout.columns, write, notes, doubt=doubts, hint=layout.hint, quotes=dialect.quoted
    )


def _dialect(lines: list[str], label: str | None, quoted: bool) -> _Dialect:
    dialects = [_Dialect(one, False, quoted) for one in _SEPARATORS]
    fits = {one: _fit(lines, one, label) for one in dialects}
    dialect, spaces = max(fits, key=fits.__getitem__), _Dialect(" ", True, quoted)
    # Any text has spaces, so they separate cells only where nothing else does.
    if not fits[dialect][0] and 2 * fits[dialect][1] < _fit(lines, spaces, label)[1]:
        return spaces
    if sample := _sample(lines, dialect):
        names = sample[find_header(sample, label)]
        return dialect._replace(spaced=all(name.startswith(" ") for name in names[1:]))
    return dialect


def _stray_quotes(lines: list[str], starts: list[int], dialect: _Dialect) -> str:
    """Says where a quoted cell has swallowed lines that each have all the cells of a row."""
    counts = [line.count(dialect.separator) for line in lines]
    spans = list(pairwise(starts))
    single = Counter(counts[start] for start, stop in spans if stop == start + 1 and counts[start])
    joined = [(start, stop) for start, stop in spans if stop > start + 1]
    if not single or not joined:
        return ""
    usual = single.most_common(1)[0][0]
    if any(counts[n] != usual and lines[n].strip() for span in joined for n in range(*span)):
        return ""
    first, last = joined[0][0] + 1, joined[0][1]
    return f"Quotation marks would join lines {first} to {last}, which each look like a whole row"


def _above_row_names(grid: list[list[str]], label: str | None) -> int | None:
    """The place of a header that has no cell above the names of the rows, as R writes it."""
    used = [number for number, row in enumerate(grid) if any(row)]
    if len(used) < 2 or len(header := grid[used[0]]) < 2:
        return None
    rows = [grid[number] for number in used[1:]]
    if any(len(row) != len(header) + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return None
    named = label is None or folded(label) in map(folded, header)
    names = {row[0] for row in rows if not re.fullmatch(r"-?\d*[.,]\d+|", row[0])}
    return used[0] if named and len(names) == len(rows) else None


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


def _field(text: str, old: str, dialect: _Dialect) -> str:
    """Indented as the old field is, and quoted if that is or if it must be."""
    bare, text = old.lstrip(" "), text.strip()
    special = dialect.separator in text or '"' in text or (not text and dialect.separator == " ")
    if dialect.quoted and (special or bare.startswith('"')):
        text = '"' + text.replace('"', '""') + '"'
    return old[: len(old) - len(bare)] * (dialect.spaced or not text.startswith('"')) + text


def _split(record: str, dialect: _Dialect) -> tuple[list[str], str]:
    """A record's fields as they are written, and its line end."""
    body = record.rstrip("\r\n")
    plain = f"[^{re.escape(dialect.separator)}]*"
    quoted = " *" * dialect.spaced + '"[^"]*(?:""[^"]*)*"'
    if dialect.separator == " ":  # a run of spaces is one separator
        plain = f" *{plain}"
    pattern = re.compile(f"{quoted}|{plain}" if dialect.quoted else plain)
    fields, start = [], 0
    while start <= len(body) and (match := pattern.match(body, start)):
        fields.append(match[0])
        start = match.end() + 1
    return fields, record[len(body) :]
