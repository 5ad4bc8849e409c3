"""A report as a CSV file that a spreadsheet can open safely."""

import csv
import io
import re

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import BaseReport, columns, ranking

_ROWS_AT_ONCE = 50_000
# A signed number, such as a class called -1, is no formula and stays as it is.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@]")


def write_csv(report: BaseReport, path: PathLike, *, by_name: bool = False) -> None:
    """``by_name`` is for readers who never saw our class numbers: names take their columns."""
    texts = {
        "findings",
        "label_name",
        "suggested_name",
        *(["id"] if isinstance(report.ids, list) else []),
    }
    with atomic_write(path) as file:
        for number, rows in enumerate(ranking(report).split(_ROWS_AT_ONCE)):
            table = columns(report, rows)
            table["score"] = [f"{score:.7g}" for score in table["score"]]
            table["flagged"] = ["true" if flag else "false" for flag in table["flagged"]]
            for name in table.keys() & texts:
                inert = {cell: _inert(cell) for cell in set(table[name])}
                table[name] = [inert[cell] for cell in table[name]]
            if by_name and report._parts is None:
                for name in ("label", "suggested"):
                    table[name] = table.pop(f"{name}_name")
            lines = io.StringIO(newline="")
            writer = csv.writer(lines)
            if number == 0:
                writer.writerow(table)
            writer.writerows(zip(*table.values(), strict=True))
            # File names that are not valid UTF-8 reach Python as lone surrogates.
            file.write(lines.getvalue().encode(errors="backslashreplace"))


def _inert(text: str) -> str:
    """Spreadsheets take a cell that starts with an apostrophe for text."""
    return f"'{text}" if _FORMULA.match(text) else text
