"""One sheet of an Excel workbook. The copy is the whole workbook."""

import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.formats.excel_rows import remove_rows
from lightning_symnoise._tables.formats.grid import SAMPLE, lay_out
from lightning_symnoise._tables.table import (
    Edits,
    Table,
    as_cell,
    check_size,
    find_name,
    folded,
    listing,
)

_MOST_UNPACKED_MB = 250


def read_excel(path: Path, label: str | None, sheet: str | None) -> Table:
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
    layout = lay_out([[as_cell(value) for value in row] for row in values], label)

    def write(edits: Edits, out: Path) -> None:
        book = openpyxl.load_workbook(path, rich_text=True, keep_vba=path.suffix.lower() == ".xlsm")
        place = layout.places[edits.label]
        for row, donor in edits.donors.items():
            cell = book[title].cell(layout.rows[row] + 1, place + 1)
            if isinstance(cell, openpyxl.cell.MergedCell):
                raise ValueError(f"The label in {cell.coordinate} is part of a merged cell.")
            cell.value = values[layout.rows[donor]][place]
            if isinstance(cell.value, str):
                cell.data_type = "s"  # or a class called "=1" would become a formula
        remove_rows(book[title], sorted(layout.rows[row] + 1 for row in edits.dropped))
        with atomic_write(out) as file:
            book.save(file)

    return Table(layout.columns, write, [f"Read the sheet {title!r}."] * several + layout.notes)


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
