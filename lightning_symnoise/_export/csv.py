"""A report as a CSV file that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._files import PathLike, atomic_write
from lightning_symnoise._report import BaseReport, columns, feature_columns, ranking

_ROWS_AT_ONCE = 50_000
_LONGEST_TEXT = 32_000  # a spreadsheet spills a longer cell into the next line
# A signed number, such as a class called -1, is no formula and stays as it is.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?![+-]\d+(\.\d+)?\Z)[=+\-@]")


def write_csv(
    report: BaseReport,
    path: PathLike,
    *,
    by_name: bool = False,
    texts: Callable[[list[int]], list[str]] | None = None,
) -> None:
    """Write one line a row, most suspect first.

    Args:
        by_name: For readers who never saw our class numbers: names take their columns.
        texts: From positions to the cells of a last column, ``text``.
    """
    names = {"findings", "label_name", "suggested_name", *["id"] * isinstance(report.ids, list)}
    added = feature_columns(report)
    with atomic_write(path) as file:
        for number, rows in enumerate(ranking(report).split(_ROWS_AT_ONCE)):
            table = columns(report, rows)
            for name, column in {"score": report.score, "flagged": report.flagged, **added}.items():
                table[name] = _cells(column[rows])
            for name in table.keys() & names:
                inert = {cell: _inert(cell) for cell in set(table[name])}
                table[name] = [inert[cell] for cell in table[name]]
            if by_name and report._parts is None:
                for name in ("label", "suggested"):
                    table[name] = table.pop(f"{name}_name")
            if texts is not None:
                table["text"] = [_inert(_clipped(text)) for text in texts(rows.tolist())]
            lines = io.StringIO(newline="")
            writer = csv.writer(lines)
            if number == 0:
                writer.writerow(table)
            writer.writerows(zip(*table.values(), strict=True))
            # File names that are not valid UTF-8 reach Python as lone surrogates.
            file.write(lines.getvalue().encode(errors="backslashreplace"))


def _cells(column: Tensor) -> list[Any]:
    if column.dtype == torch.bool:
        return ["true" if flag else "false" for flag in column.tolist()]
    if column.is_floating_point():
        return [f"{score:.7g}" for score in column.tolist()]
    return [number if number >= 0 else None for number in column.tolist()]


def _clipped(text: str) -> str:
    text = text.replace("\0", "")  # which many readers refuse
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _inert(text: str) -> str:
    """Spreadsheets take a cell that starts with an apostrophe for text."""
    return f"'{text}" if _FORMULA.match(text) else text
