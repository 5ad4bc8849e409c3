"""Decides what each column of a table is, and whether it describes the rows."""

import re
from collections import Counter
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_symnoise._datasets import (
    MOST_LEVELS,
    Leak,
    are_codes,
    are_colour_images,
    cuts,
    is_free_text,
    is_image_name,
    joint_copy_among,
    leak_of,
    repeats_labels,
)
from lightning_symnoise._tables.numbers import (
    decimal_mark,
    look_like_dates,
    read_dates,
    read_numbers,
    split_units,
)
from lightning_symnoise._tables.table import Column, Table, listing

_ID_NAME = re.compile(r"(?i:(^|[\W_])(ids?|uuid|guid)$)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(idx|index|key|no|nr|row|unnamed)($|[\W_])")
_SAMPLE = 1_000
_MOST_UNITS = 4  # more endings than this are those of codes


class Kind(Enum):
    NUMBERS = "as numbers"
    DATES = "as dates"
    CATEGORIES = "as categories"
    VECTORS = "as vectors"
    TEXT = "as text"
    IMAGES = "as images"
    ID = "look like ids; --columns can choose them"
    LOST_IMAGES = "images that were not found; see --image-root"
    MIXED_UNITS = "numbers in several units; write them in one"
    CONSTANT = "empty, or the same in every row"
    LEAK = "repeat the labels"
    UNCLEAR_DATES = "dates with day and month in doubt; write them as 2024-12-31"
    REMARKS = "text in few rows"
    NESTED = "nested values"
    UNCHOSEN = "not chosen; see --columns and --ignore"

    @property
    def used(self) -> bool:
        return self.value.startswith("as ")


class Role(NamedTuple):
    """``telling`` says that the column alone gives nearly every label."""

    kind: Kind
    values: Any = None
    note: str = ""
    telling: bool = False


def assign_roles(
    table: Table, names: list[str], labels: list[str], folder: Path, forced: set[str]
) -> dict[str, Role]:
    """The roles of the named columns.

    Args:
        folder: Where the paths of images start.
        forced: Columns that the user chose, and that are not taken for ids or for near copies of
            the labels.
    """
    mark = decimal_mark(table.columns[name] for name in names)
    codes = pd.factorize(np.array([one or None for one in labels], dtype=object))[0]
    roles = {}
    for name in names:
        role = _read(table.columns[name], mark, folder)
        if role.kind in (Kind.NUMBERS, Kind.DATES, Kind.CATEGORIES, Kind.TEXT):
            cells = np.asarray(role.values, dtype=object if isinstance(role.values, list) else None)
            leak = leak_of(cells, codes)
            if len(pd.unique(cells)) == 1:
                role = Role(Kind.CONSTANT)
            elif repeats_labels(cells, codes) or (leak is Leak.COPY and name not in forced):
                role = Role(Kind.LEAK)
            elif name not in forced and _is_id(name, role, codes):
                role = Role(Kind.ID)
            elif name not in forced and role.kind is Kind.TEXT and (cells != "").mean() < 0.05:
                role = Role(Kind.REMARKS)
            elif role.kind is not Kind.TEXT:
                role = role._replace(telling=leak is not None)
        roles[name] = role
    plain = [name for name in names if roles[name].kind in (Kind.NUMBERS, Kind.CATEGORIES)]
    joint = joint_copy_among((pd.Series(roles[name].values) for name in plain), codes)
    return roles | {plain[place]: Role(Kind.LEAK) for place in joint}


def _read(column: Column, mark: str, folder: Path) -> Role:
    if isinstance(column, np.ndarray):
        if are_colour_images(column):
            return Role(Kind.IMAGES, column)
        if column.size != len(column):
            return Role(Kind.VECTORS, column.reshape(len(column), -1))
        return _measured(column.ravel().astype(np.float64), [], ".")
    cells = [cell.replace("\xa0", " ").strip() for cell in column]
    sample = [cell for cell in cells if cell]
    sample = sample[:: 1 + len(sample) // _SAMPLE]
    if sample and all(cell[0] + cell[-1] in ("[]", "{}") for cell in sample):
        return Role(Kind.NESTED)
    if 2 * sum(map(is_image_name, sample)) > len(sample):
        # Windows writes backslashes, and reads slashes too.
        paths = [folder / cell.replace("\\", "/") for cell in cells]
        named = (path for path, cell in zip(paths, cells, strict=True) if is_image_name(cell))
        return Role(Kind.IMAGES if any(one.is_file() for one in named) else Kind.LOST_IMAGES, paths)
    if look_like_dates(sample):
        seconds = read_dates(cells)
        return Role(Kind.UNCLEAR_DATES) if seconds is None else Role(Kind.DATES, seconds)
    counts = Counter(filter(None, cells))
    once = sum(count == 1 for count in counts.values())
    bare, units = split_units(sample)
    if len(units) == 1 and _are_numbers(bare, mark):
        bare, units = split_units(cells)
        if len(units) == 1:
            return _measured(*read_numbers(bare, mark), unit=units[0])
    if _are_numbers(sample, mark):
        return _measured(*read_numbers(cells, mark))
    many = len(counts) > MOST_LEVELS or 2 * once > counts.total()
    if many and 1 < len(units) <= _MOST_UNITS and _are_numbers(bare[:_SAMPLE], mark):
        return Role(Kind.MIXED_UNITS, note=listing(units))
    return Role(Kind.TEXT if is_free_text(counts, sample) else Kind.CATEGORIES, cells)


def _are_numbers(sample: list[str], mark: str) -> bool:
    """A few words such as "unknown" don't make categories of a column of measurements."""
    values, stray, _ = read_numbers(sample, mark)
    numbers = values[~np.isnan(values)]
    if not stray:
        return len(numbers) > 0
    few = len(set(stray)) <= 3 or len(stray) < 0.05 * len(numbers)
    return few and len(set(numbers)) > 2 * len(set(stray))


def _measured(values: np.ndarray, stray: list[str], mark: str, unit: str = "") -> Role:
    endless = np.abs(values) > 1e38
    stray = stray + [str(value) for value in values[endless]]
    note = f"{len(stray):,} cell(s) read as empty, such as {listing(dict.fromkeys(stray), 3)}"
    notes = [f"in {unit}"] * bool(unit) + ["decimal comma"] * (mark == ",") + [note] * bool(stray)
    return Role(Kind.NUMBERS, np.where(endless, np.nan, values), "; ".join(notes))


def _is_id(name: str, role: Role, labels: np.ndarray) -> bool:
    """In a table that is sorted by label, an id would vouch for every label."""
    named = bool(_ID_NAME.search(name))
    if role.kind is Kind.TEXT:
        return named or are_codes([cell for cell in role.values if cell][:_SAMPLE])
    if role.kind is not Kind.NUMBERS:
        return named
    numbers = role.values[~np.isnan(role.values)]
    if (numbers % 1).any():
        return False
    if named or len(np.unique(numbers)) < len(numbers) or 2 * len(numbers) < len(role.values):
        return named
    if np.ptp(numbers) < 1.25 * len(numbers) or _COUNTER_NAME.search(name):
        return True
    # A sorted price rises too, but then the classes are mixed.
    known = (labels >= 0) & ~np.isnan(role.values)
    return bool((np.diff(numbers) > 0).all() and cuts(role.values[known], labels[known]))
