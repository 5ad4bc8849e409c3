"""The cells of one tag or of one numeric target, and new ones in the same style."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from lightning_symnoise._datasets import without_zeros
from lightning_symnoise._tables.numbers import is_missing, read_numbers, split_units
from lightning_symnoise._tables.table import Cell, Column, as_cell, listing

_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("-1", "1"))
_DIGITS = re.compile(r"\d(?:[\d.,'\u2019 ]*\d)?(?:[eE][-+]?\d+)?|[.,]\d+")
_UNKNOWN = "--unlabelled names values that mean unknown."
_MOST_DIGITS = 6  # that single precision keeps


class Marks:
    """Whether each row has a tag: 1, 0, or NaN if that is unknown."""

    def __init__(self, name: str, column: Column, unlabelled: Collection[str]) -> None:
        cells = column if isinstance(column, list) else list(map(as_cell, column.tolist()))
        counts, empty = Counter(cells), {without_zeros(one.strip()) for one in unlabelled}
        words = {cell: without_zeros(cell.strip()) for cell in counts}
        words = {k: w.lower() for k, w in words.items() if w not in empty and not is_missing(w)}
        said = set(words.values())
        # Beside 0, a negative number is the usual mark of an unknown cell.
        said -= {"-1", "-100"} if "0" in said else set()
        if (pair := next((one for one in _PAIRS if said <= set(one)), None)) is None:
            raise ValueError(
                f"A tag's column holds 0 and 1, true and false or yes and no, but {name!r} has "
                f"{listing(sorted(said), 5)}. {_UNKNOWN}"
            )
        values = {cell: pair.index(word) for cell, word in words.items() if word in said}
        self.values = np.array([values.get(cell, np.nan) for cell in cells], np.float32)
        self._pair = pair
        self._spelling = {values[k]: k for k, _ in counts.most_common()[::-1] if k in values}

    def cell(self, row: int, value: float) -> Cell:
        word = self._pair[int(value)]
        return Cell(self._spelling.get(int(value), word), -1 if word == "-1" else int(value))

    def rounded(self, value: float) -> float:
        return value


class Numbers:
    """``values`` has NaN for an empty cell."""

    def __init__(self, name: str, column: Column, unlabelled: Collection[str], mark: str) -> None:
        self._cells, self._mark = column, "."
        if isinstance(column, list):
            empty = {one.strip() for one in unlabelled}
            cells = ["" if cell.strip() in empty else cell.strip() for cell in column]
            bare, units = split_units(cells)
            values, stray, self._mark = read_numbers(bare if len(units) == 1 else cells, mark)
            if stray:
                raise ValueError(
                    f"A regression target is a number, but {name!r} has "
                    f"{listing(dict.fromkeys(stray), 3)}. {_UNKNOWN}"
                )
        else:
            values = column.astype(np.float64)
        values[np.isin(values, read_numbers(list(unlabelled), self._mark)[0])] = np.nan
        known = values[np.isfinite(values)]
        tolerance = 0 if isinstance(column, list) or column.itemsize > 4 else 1e-7
        exact = (k for k in range(16) if np.allclose(known.round(k), known, tolerance, 0))
        self.values, self._decimals = values, next(exact, 16)

    def cell(self, row: int, value: float) -> Cell:
        """A currency, a percent sign or a unit stays."""
        if value % 1 and float(np.float32(value)) == value:  # 0.1, and not 0.10000000149011612
            value = float(str(np.float32(value)))
        digits = np.format_float_positional(abs(value), trim="-")
        old = self._cells[row] if isinstance(self._cells, list) else ""
        before = after = ""
        if found := _DIGITS.search(old):
            signs = "[-+\u2212()]"
            before, after = (
                re.sub(signs, "", one) for one in (old[: found.start()], old[found.end() :])
            )
            if self._mark in found[0] and "e" not in found[0].lower():
                whole, _, fraction = digits.partition(".")
                places = len(found[0].rpartition(self._mark)[2])
                digits = f"{whole}.{fraction.ljust(places if places <= _MOST_DIGITS else 1, '0')}"
        number = "-" * (value < 0) + digits.replace(".", self._mark)
        return Cell(before + number + after, value)

    def rounded(self, value: float) -> float:
        """Our estimate, with no more decimals than the column has."""
        return round(float(f"{value:.{_MOST_DIGITS}g}"), self._decimals)
