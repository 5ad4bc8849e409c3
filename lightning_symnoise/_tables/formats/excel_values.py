"""Saves a workbook with its values. openpyxl alone drops those of formulas, and a last digit."""

import io
import re
import zipfile
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils.datetime import to_excel
from openpyxl.workbook.properties import CalcProperties

from lightning_symnoise._files import atomic_write

_FORMULA = re.compile(r'<c r="(\w+)"([^>]*)>(<f[^>]*(?:/>|>[^<]*</f>))<v ?(?:/>|></v>)')


def save(sheet: Any, results: dict[str, Any], out: Path) -> None:
    """``results`` are the values of the formulas on ``sheet``, by coordinate."""
    book = sheet.parent
    for cell in (cell for one in book.worksheets for row in one.iter_rows() for cell in row):
        if type(cell.value) in (int, float):
            cell.value, cell.data_type = repr(cell.value), "n"
    book.calculation = book.calculation or CalcProperties()
    book.calculation.fullCalcOnLoad = True
    book.save(plain := io.BytesIO())

    def filled(match: re.Match[str]) -> str:
        if (value := results.get(match[1])) is None:
            return match[0]
        if isinstance(value, date | time | timedelta):
            value = to_excel(value, book.epoch)
        kind = "e" if value in ERROR_CODES else {str: "str", bool: "b"}.get(type(value), "n")
        shown = escape(str(int(value) if kind == "b" else value))
        return f'<c r="{match[1]}"{match[2]} t="{kind}">{match[3]}<v>{shown}</v>'

    with (
        zipfile.ZipFile(plain) as source,
        atomic_write(out) as file,
        zipfile.ZipFile(file, "w") as target,
    ):
        for member in source.infolist():
            content = source.read(member)
            if f"/{member.filename}" == sheet.path:
                content = _FORMULA.sub(filled, content.decode()).encode()
            target.writestr(member, content)
