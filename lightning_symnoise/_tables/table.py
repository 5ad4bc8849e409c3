"""What every reader returns."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 1_000_000
MOST_UNPACKED_MB = 2_000

# Cells as text, with "" for an empty one, or an array of numbers with one entry for each row.
Column = list[str] | np.ndarray


class Reading(NamedTuple):
    """What the user has said of a file. ``label`` helps to find the header, sheet or arrays."""

    label: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    classes: bool = True  # whether whole numbers in that column stand for classes


class Cell(NamedTuple):
    """A new cell as text, and as a value. A dict changes some places of a vector."""

    text: str
    value: Any

    def like(self, old: Any) -> Any:
        """In the type of the value that the file stores there."""
        if isinstance(old, str):
            return self.text
        if isinstance(self.value, dict):
            return [
                self.value[k].like(one) if k in self.value else one for k, one in enumerate(old)
            ]
        if isinstance(old, int | float) and isinstance(self.value, int | float):
            return self.value if self.value % 1 else type(old)(self.value)
        return self.value


class Edits(NamedTuple):
    """Changes to a table, by the positions of its data rows.

    Attributes:
        donors: For each row to relabel, a row that has the new label. Copying that cell keeps
            the file's own type, spelling and quoting.
        cells: New tags or numbers, by column and row.
    """

    label: str
    donors: dict[int, int]
    dropped: set[int]
    cells: Mapping[str, Mapping[int, Cell]] = {}


@dataclass(eq=False)
class Table:
    """Named columns of one length.

    Attributes:
        write: Writes a copy with the edits, in the format that was read.
        notes: What the reader skipped or decided, for the user.
        features: The columns to use by default, where the format has a custom for that.
        contents: Digests of the files that the rows stand for.
        doubt: Why the file may have been misread, and the option that settles it.
        hint: What to try if the label column is not found.
        caveat: What a copy can't keep.
        quotes: Whether quotation marks enclose cells, in a file where they could.
        implied: Columns that the file describes without storing them, which the digest omits.
    """

    columns: dict[str, Column]
    write: Callable[[Edits, Path], None]
    notes: list[str] = field(default_factory=list)
    features: list[str] | None = None
    contents: Sequence[str] = ()
    doubt: str = ""
    hint: str = ""
    caveat: str = ""
    quotes: bool | None = None
    implied: Sequence[str] = ()

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def find(self, name: str | None, flag: str) -> str:
        return find_name(name, list(self.columns), flag)

    def texts(self, name: str) -> list[str]:
        column = self.columns[name]
        if isinstance(column, list):
            return column
        if column.size != len(column):
            raise ValueError(
                f"The column {name!r} has the shape {list(column.shape)}, but must hold one value "
                "a row."
            )
        return [as_cell(value) for value in column.ravel().tolist()]

    def digest(self) -> str:
        """SHA-256 of the cells in their order. How the file lays them out doesn't count."""
        digest = hashlib.sha256(json.dumps(list(self.contents)).encode())
        for column in (one for name, one in self.columns.items() if name not in self.implied):
            if isinstance(column, list):
                digest.update(json.dumps(column).encode())
            else:
                digest.update(np.ascontiguousarray(column, column.dtype.newbyteorder("<")).data)
        return digest.hexdigest()


def folded(name: str) -> str:
    """A name without what people don't see as a difference."""
    return " ".join(name.replace("_", " ").split()).casefold()


def find_name(name: str | None, names: list[str], flag: str, kind: str = "column") -> str:
    if name is None:
        raise ValueError(f"Name a {kind} with {flag}. The {kind}s are {listing(names, 60)}.")
    matches = [name] if name in names else [one for one in names if folded(one) == folded(name)]
    if len(matches) > 1:
        raise ValueError(f"{flag} {name!r} could mean {listing(matches)}. Give the exact name.")
    if not matches:
        raise ValueError(
            f"There is no {kind} {name!r} for {flag}. The {kind}s are {listing(names, 60)}."
        )
    return matches[0]


def listing(items: Iterable[Any], most: int = 10) -> str:
    items = list(items)
    shown = ", ".join(f"{item!r:.100}" for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def as_cell(value: Any) -> str:
    """A typed value as the text that a CSV file would hold."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def as_column(values: list[Any]) -> Column:
    """Lists of numbers become vectors, and all else becomes text."""
    lists = [value for value in values if value is not None and value != []]
    if not lists or not all(isinstance(one, list) and _is_number(one[0]) for one in lists):
        return [as_cell(value) for value in values]
    missing = [np.nan] * len(lists[0])
    try:
        return np.array([value or missing for value in values], dtype=np.float64)
    except (TypeError, ValueError):
        # Such as token numbers. They shouldn't keep the other columns from being read.
        return [as_cell(value) for value in values]


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, int | float)


def check_rows(count: int, path: Path) -> None:
    if count > MOST_ROWS:
        raise ValueError(
            f"{path} has more than {MOST_ROWS:,} rows, which is the limit. Audit it in parts."
        )


def check_size(size: int, most_mb: int, what: str) -> None:
    if size > most_mb * 10**6:
        raise ValueError(
            f"{what} is {size / 1e6:,.0f} MB, and the limit is {most_mb:,} MB. Audit it in parts, "
            "or call lightning_symnoise.audit from Python."
        )
