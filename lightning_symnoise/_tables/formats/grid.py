"""Finds the table in a sheet of cells: under a title, between empty rows, above a footnote."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lightning_symnoise._tables.table import Column, folded

SAMPLE = 200  # rows in which to look for the header
_TOTALS = ("total", "totals", "grand total", "sum")

Row = Sequence[str]


class Layout(NamedTuple):
    """The columns, and the place in the sheet of each data row and of each column."""

    columns: dict[str, Column]
    rows: list[int]
    places: dict[str, int]
    header: int
    notes: list[str]


def lay_out(grid: Sequence[Row], label: str | None) -> Layout:
    used = [number for number, row in enumerate(grid) if "".join(row).strip()]
    if not used:
        raise ValueError("The table is empty.")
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
    return Layout(columns, rows, places, used[top], notes)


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
