"""Removes rows as Excel does. openpyxl alone would leave formulas pointing at the wrong cells."""

import re
from bisect import bisect_left, bisect_right
from typing import Any

from openpyxl.formatting.formatting import ConditionalFormattingList
from openpyxl.formula import Tokenizer
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.formula import ArrayFormula

_CELLS = re.compile(r"(\$?[A-Z]{1,3}\$?)(\d+)(?:(:\$?[A-Z]{1,3}\$?)(\d+))?")
_ROWS = re.compile(r"(\$?)(\d+)(:\$?)(\d+)")
_GONE = "#REF!"


def remove_rows(sheet: Any, rows: list[int]) -> None:
    """``rows`` count from 1 and rise."""
    if not rows:
        return
    _rewrite_formulas(sheet, rows)
    merged = [str(one) for one in sheet.merged_cells.ranges if one.max_row >= rows[0]]
    for area in merged:
        sheet.unmerge_cells(area)
    last, width = sheet.max_row, sheet.max_column
    for gone, (row, following) in enumerate(zip(rows, [*rows[1:], last + 1], strict=True), 1):
        if following > row + 1:
            sheet.move_range(CellRange(None, 1, row + 1, width, following - 1), rows=-gone)
    sheet.delete_rows(last - len(rows) + 1, len(rows))
    for area in _areas(" ".join(merged), rows).split():
        sheet.merge_cells(area)
    _move_attachments(sheet, rows)


def _rewrite_formulas(sheet: Any, rows: list[int]) -> None:
    names = list(sheet.parent.defined_names.values())
    for other in sheet.parent.worksheets:
        own = other is sheet
        names += other.defined_names.values()
        for cell in (cell for row in other.iter_rows() for cell in row if cell.data_type == "f"):
            if isinstance(array := cell.value, ArrayFormula):
                array.text = _formula(array.text or "", sheet.title, own, rows)
                array.ref = _area(array.ref, rows) if own else array.ref
            elif isinstance(cell.value, str):
                cell.value = _formula(cell.value, sheet.title, own, rows)
    for name in names:
        name.attr_text = _formula(f"={name.attr_text}", sheet.title, False, rows)[1:]


def _move_attachments(sheet: Any, rows: list[int]) -> None:
    for cell in (cell for row in sheet.iter_rows() for cell in row if cell.hyperlink):
        cell.hyperlink.ref = cell.coordinate
    sizes, gone = dict(sheet.row_dimensions), set(rows)
    sheet.row_dimensions.clear()
    for row in sizes.keys() - gone:
        sizes[row].index = row - bisect_left(rows, row)
        sheet.row_dimensions[sizes[row].index] = sizes[row]
    tables = list(sheet.tables.values())
    for part in [sheet.auto_filter, *tables, *(table.autoFilter for table in tables)]:
        if part is not None and part.ref:
            part.ref = _area(part.ref, rows)
    for check in sheet.data_validations.dataValidation:
        check.sqref = _areas(str(check.sqref), rows)
    formats, sheet.conditional_formatting = (
        sheet.conditional_formatting,
        ConditionalFormattingList(),
    )
    for one in formats:
        for rule in one.rules if (areas := _areas(str(one.sqref), rows)) else ():
            sheet.conditional_formatting.add(areas, rule)


def _formula(text: str, title: str, own: bool, rows: list[int]) -> str:
    """``own`` says that the formula stands on the sheet that loses the rows."""
    tokens, changed = Tokenizer(text), False
    for token in tokens.items:
        where, mark, area = token.value.rpartition("!")
        named = where.strip("'").replace("''", "'").casefold() == title.casefold()
        if token.subtype == token.RANGE and (named if mark else own):
            token.value = where + mark + (moved := _area(area, rows))
            changed |= moved != area
    return tokens.render() if changed else text


def _area(area: str, rows: list[int]) -> str:
    if not (match := _CELLS.fullmatch(area) or _ROWS.fullmatch(area)):
        return area
    first, last = int(match[2]), int(match[4] or match[2])
    first, last = first - bisect_left(rows, first), last - bisect_right(rows, last)
    if last < first:
        return _GONE
    return f"{match[1]}{first}" + (f"{match[3]}{last}" if match[3] else "")


def _areas(areas: str, rows: list[int]) -> str:
    return " ".join(moved for one in areas.split() if (moved := _area(one, rows)) != _GONE)
