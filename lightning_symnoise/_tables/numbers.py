"""Numbers and dates, as people write them in cells."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_symnoise._tables.table import Column

_MISSING = {"", "na", "n/a", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014", ".", "\\n"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "<na>", "nat"}
_DECORATION = re.compile(r"[\s'\u2019$€£¥%]")
_SAMPLE = 1_000
_WITH_UNIT = re.compile(
    r"(?:([A-Z]{3}) )?([-+\u2212(]?[\d.,' ]*\d[-)]?) ?((?:°|[^\W\d_]){1,8}(?:/[^\W\d_]+)?[23.]?)?"
)
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group}]\d{{2,3}})*[{group}]\d{{3}})"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?([-/.])\d\d?\2\d\d(\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})([ T]\d\d?:.{{2,25}})?"
)


def is_missing(cell: str) -> bool:
    """For measurements only: as a class or a category, ``NA`` is a name like any other."""
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    return not all(np.isnan(_number(cell, mark)) for mark in ".,")


def split_units(cells: list[str]) -> tuple[list[str], list[str]]:
    """The cells without units such as kg or CHF, and those units. Other text stays as it is."""
    found = {cell: _WITH_UNIT.fullmatch(cell) for cell in dict.fromkeys(cells)}
    units = {(one[1] or one[3] or "").casefold(): one[1] or one[3] for one in found.values() if one}
    bare = [one[2] if (one := found[cell]) else cell for cell in cells]
    return bare, list(filter(None, units.values()))


def decimal_mark(columns: Iterable[Column]) -> str:
    """The mark that most columns show, which settles cells like 1,234."""
    lead = [_comma_lead(column) for column in columns if isinstance(column, list)]
    return "," if np.sign(lead).sum() > 0 else "."


def read_numbers(cells: list[str], usual_mark: str) -> tuple[np.ndarray, list[str], str]:
    """The values with NaN for the rest, the cells that are stray text, and the decimal mark."""
    lead = _comma_lead(cells)
    mark = "," if lead > 0 else "." if lead < 0 else usual_mark
    if mark == ".":
        with suppress(ValueError):
            values = np.array([cell or "nan" for cell in cells], dtype=np.float64)
            if np.isfinite(values[~np.isnan(values)]).all() and "_" not in "".join(cells):
                return values, [], mark
    other = "," if mark == "." else "."
    known = {cell: _number(cell, mark) for cell in dict.fromkeys(cells)}
    known |= {cell: _number(cell, other) for cell, value in known.items() if value != value}
    stray = [cell for cell in cells if known[cell] != known[cell] and not is_missing(cell)]
    return np.array([known[cell] for cell in cells]), stray, mark


def look_like_dates(cells: list[str]) -> bool:
    filled = [cell.strip() for cell in cells[:_SAMPLE] if not is_missing(cell)]
    return sum(bool(_DATE.fullmatch(cell)) for cell in filled) > 0.9 * len(filled)


def read_dates(cells: list[str]) -> np.ndarray | None:
    """Seconds, or None if the cells don't show whether the day or the month comes first."""
    column = pd.Series([cell.strip() for cell in cells], dtype=object)
    parts = column.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2")
    day_first = bool((parts[0].astype(float) > 12).any() or (parts[1] == ".").any())
    if parts[0].notna().any() and day_first == (parts[2].astype(float) > 12).any():
        return None
    dates = pd.to_datetime(column, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def _comma_lead(cells: list[str]) -> int:
    """How many more cells are numbers with a decimal comma than with a decimal point."""
    sample = {cell for cell in cells[:: 1 + len(cells) // _SAMPLE] if len(cell) < 40}
    return sum(
        int(np.isnan(_number(one, "."))) - int(np.isnan(_number(one, ","))) for one in sample
    )


def _number(cell: str, mark: str) -> float:
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", cell)).replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if not _PATTERNS[mark].fullmatch(text):
        return np.nan
    return float(text.replace("," if mark == "." else ".", "").replace(",", "."))
