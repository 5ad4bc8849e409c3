"""One sheet of an Excel workbook. The copy is the whole workbook."""

import re
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter

from lightning_symnoise._tables.formats.excel_rows import remove_rows
from lightning_symnoise._tables.formats.excel_values import save
from lightning_symnoise._tables.formats.grid import SAMPLE, Layout, lay_out
from lightning_symnoise._tables.table import (
    Edits,
    Reading,
    Table,
    as_cell,
    check_size,
    find_name,
    folded,
    listing,
)

_MOST_UNPACKED_MB = 250
_FORMULAS = (
    "Until a spreadsheet program saves the copy, formulas in the table have their earlier values, "
    "and others have none."
)


def read_excel(path: Path, reading: Reading) -> Table:
    label, sheet = reading.label, reading.sheet
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_size(size, _MOST_UNPACKED_MB, f"Unpacked, {path}")
        # The warnings are about styles and extensions, which reading doesn't need.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                title = _choose({one.title: one for one in book.worksheets}, label, sheet)
                values, several = _values(book[title]), len(book.worksheets) > 1
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(
            f"{path} is damaged, has a password, or is not an .xlsx workbook ({error})."
        ) from error
    layout = lay_out([[as_cell(value) for value in row] for row in values], label, reading.header)

    def write(edits: Edits, out: Path) -> None:
        book = openpyxl.load_workbook(path, rich_text=True, keep_vba=path.suffix.lower() == ".xlsm")
        sheet, place = book[title], layout.places[edits.label]
        # Such a formula would pass a new label on to its own row.
        copies = re.compile(rf"(?<![\w!$])\$?{get_column_letter(place + 1)}\$?\d")
        formulas = [
            (cell, values[row][cell.column - 1])
            for row in {layout.header, *layout.rows}
            for cell in next(sheet.iter_rows(row + 1, row + 1, 1, len(values[row])))
            if cell.data_type == "f"
        ]
        for cell, value in formulas:
            if cell.column == place + 1 and copies.search(str(cell.value)):
                _set(cell, value)
        new = [(row, place, values[layout.rows[k]][place]) for row, k in edits.donors.items()]
        for name, own in edits.cells.items():
            place = layout.places[name]
            for row, one in own.items():
                old = next(iter(values[layout.rows[row]][place:]), None)
                new.append((row, place, one.like("" if old is None else old)))
        for row, place, value in new:
            cell = sheet.cell(layout.rows[row] + 1, place + 1)
            if isinstance(cell, openpyxl.cell.MergedCell):
                raise ValueError(f"The label in {cell.coordinate} is part of a merged cell.")
            _set(cell, None if value == "" else value)
        gone = {layout.rows[row] + 1 for row in edits.dropped}
        formulas = [one for one in formulas if one[0].row not in gone and one[0].data_type == "f"]
        remove_rows(sheet, sorted(gone))
        for cell, value in formulas:
            if "#REF!" in str(cell.value):  # it has lost the row that it read
                _set(cell, value)
        cells = (cell for one in book.worksheets for row in one.iter_rows() for cell in row)
        table.caveat = _FORMULAS * any(cell.data_type == "f" for cell in cells)
        save(sheet, {cell.coordinate: value for cell, value in formulas}, out)

    notes = [f"Read the sheet {title!r}."] * several + layout.notes
    doubt = layout.doubt or _unsaved(path, title, layout, label)
    table = Table(layout.columns, write, notes, doubt=doubt, hint=layout.hint)
    return table


def _set(cell: Any, value: Any) -> None:
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"  # or a class called "=1" would become a formula


def _unsaved(path: Path, title: str, layout: Layout, label: str | None) -> str:
    """Programs that don't calculate save formulas without values, which read as empty cells."""
    name = next((one for one in layout.columns if folded(one) == folded(label or "")), None)
    if name is None or all(layout.columns[name]):
        return ""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        with closing(openpyxl.load_workbook(path, read_only=True)) as book:
            written = _values(book[title])
    place = layout.places[name]
    shown = [
        cell
        for cell, row in zip(layout.columns[name], layout.rows, strict=True)
        if place < len(written[row]) and str(written[row][place]).startswith("=")
    ]
    # A formula can also give an empty text, but hardly in most rows and in none a label.
    if any(shown) or 2 * len(shown) < len(layout.rows):
        return ""
    return (
        f"The formulas in {name!r} have no saved values. Open {path} in a spreadsheet program, and "
        "save it again."
    )


def _values(sheet: Any, most: int | None = None) -> list[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state a size that is too small
    return list(sheet.iter_rows(min_row=1, max_row=most, values_only=True))


def _choose(sheets: dict[str, Any], label: str | None, wanted: str | None) -> str:
    if wanted is not None:
        return find_name(wanted, list(sheets), "--sheet", "sheet")
    tops = {
        title: {folded(as_cell(value)) for row in _values(one, SAMPLE) for value in row} - {""}
        for title, one in sheets.items()
    }
    filled = [title for title, cells in tops.items() if cells] or list(sheets)
    named = [title for title in filled if folded(label or "") in tops[title]]
    if len(named) > 1:
        raise ValueError(f"The sheets {listing(named)} all name {label!r}. Choose with --sheet.")
    return (named or sorted(filled, key=lambda title: -len(tops[title])))[0]
