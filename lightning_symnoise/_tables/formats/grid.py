"""Finds the table in a sheet of cells: under a title, between empty rows, above a footnote."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lightning_symnoise._tables.numbers import is_missing, is_number
from lightning_symnoise._tables.table import Column, folded, listing

SAMPLE = 200  # rows in which to look for the header
_TOTALS = ("total", "totals", "grand total", "sum")
NO_HEADER = "If the first row is data, pass --no-header, which numbers the columns from 1."

Row = Sequence[str]


class Layout(NamedTuple):
    """The columns, and the place in the sheet of each data row and of each column."""

    columns: dict[str, Column]
    rows: list[int]
    places: dict[str, int]
    header: int
    notes: list[str]
    doubt: str
    hint: str


def lay_out(grid: Sequence[Row], label: str | None, headed: bool | None) -> Layout:
    used = [number for number, row in enumerate(grid) if "".join(row).strip()]
    if not used:
        raise ValueError("The table is empty.")
    if headed is False:
        return _numbered(grid, used)
    top = find_header([grid[number] for number in used[:SAMPLE]], label)
    header, below = grid[used[top]], used[top + 1 :]
    wanted = [place for place, name in enumerate(header) if folded(name) == folded(label or "")]
    rows = [n for n in below if grid[n] != header]
    while rows and wanted and _is_footnote(grid[rows[-1]], header, wanted[0]):
        rows.pop()
    notes = [f"Skipped {top} row(s) above the header."] * bool(top)
    if skipped := sorted(set(below) - set(rows)):
        numbers = ", ".join(str(number + 1) for number in skipped[:10])
        notes.append(f"Skipped {len(skipped)} repeated header(s) or footer(s): row {numbers}.")
    if rows and wanted and _are_units([grid[n] for n in rows[:SAMPLE]], wanted[0]):
        notes.append(f"Skipped row {rows[0] + 1} as units: {listing(filter(None, grid[rows[0]]))}.")
        del rows[0]

    names = [" ".join(name.split()) for name in header]
    counts = Counter(names)
    columns: dict[str, Column] = {}
    places = {}
    for place in range(max(len(grid[n]) for n in [used[top], *rows])):
        cells = [row[place] if place < len(row := grid[n]) else "" for n in rows]
        name = names[place] if place < len(names) else ""
        if not name and not "".join(cells).strip():
            continue
        if not name or counts[name] > 1:
            name = f"{name or 'Unnamed'} (column {place + 1})"
        columns[name], places[name] = cells, place
    doubt = ""
    if headed is None and wanted and _is_data(header, [grid[n] for n in rows], wanted[0]):
        doubt = (
            f"Row {used[top] + 1} looks like data, not like a header: {listing(header, 6)}. "
            f"{NO_HEADER} If it names the columns, pass --header."
        )
    return Layout(columns, rows, places, used[top], notes, doubt, NO_HEADER * (headed is None))


def _numbered(grid: Sequence[Row], rows: list[int]) -> Layout:
    """A row of the usual width stands in for the header."""
    width = Counter(len(grid[n]) for n in rows).most_common(1)[0][0]
    columns: dict[str, Column] = {
        str(place + 1): [row[place] if place < len(row := grid[n]) else "" for n in rows]
        for place in range(max(len(grid[n]) for n in rows))
    }
    note = f"Read without a header. The first row is {listing(grid[rows[0]], 60)}."
    usual = next(n for n in rows if len(grid[n]) == width)
    return Layout(columns, rows, {one: int(one) - 1 for one in columns}, usual, [note], "", note)


def _is_data(header: Row, rows: list[Row], label: int) -> bool:
    """Whether the label column's name is one of its values, and no name stands out from numbers."""
    names = [name.strip() for name in header if name.strip()]
    if names in ([str(first + n) for n in range(len(names))] for first in (0, 1)):
        return False  # as pandas numbers the columns of an array
    numeric = False
    for place, name in enumerate(header):
        if _holds_numbers(rows[:SAMPLE], place):
            if not is_number(name) and not is_missing(name):
                return False
            numeric = True
    name = header[label].strip()
    recurs = any(one.strip() == name for row in rows for one in row[label : label + 1])
    return recurs or (numeric and is_number(name))


def _are_units(rows: list[Row], label: int) -> bool:
    """Whether the first row has no class, and nothing but words above columns of numbers."""
    first, *rest = rows
    name = "".join(first[label : label + 1]).strip()
    if name and any(one.strip() == name for row in rest for one in row[label : label + 1]):
        return False
    places = [place for place, cell in enumerate(first) if not is_missing(cell)]
    return bool(places) and all(
        not is_number(first[place]) and _holds_numbers(rest, place) for place in places
    )


def _holds_numbers(rows: list[Row], place: int) -> bool:
    cells = [one for row in rows for one in row[place : place + 1] if not is_missing(one)]
    return bool(cells) and all(map(is_number, cells))


def find_header(rows: Sequence[Row], label: str | None) -> int:
    """The row that names the label column, or else the first that is as full as the data."""
    filled = [_filled(row) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    # pandas leaves the name of its index empty.
    full = next(n for n, row in enumerate(rows) if filled[n] + (not row[0].strip()) >= usual)
    for number, row in enumerate(rows):
        names = [folded(cell) for cell in row]
        if label is None or folded(label) not in names or 2 * filled[number] <= usual:
            continue
        # A class that was given in place of its column's name recurs below, unlike a name.
        place = names.index(folded(label))
        cell = slice(place, place + 1)
        if number <= full or not any(one[cell] == row[cell] and one != row for one in rows):
            return number
    return full


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_footnote(row: Row, header: Row, label: int) -> bool:
    """A total, or a lone first cell. With two columns, that would be a row without a label."""
    if "".join(row[label : label + 1]).strip() or not row[0].strip():
        return False
    return folded(row[0]).rstrip(":") in _TOTALS or _filled(row) == 1 < _filled(header) - 1
