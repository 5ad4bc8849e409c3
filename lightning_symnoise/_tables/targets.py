"""A table's tags or numeric targets, as one matrix and as the cells that edits change."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np

from lightning_symnoise._datasets import MOST_TARGETS
from lightning_symnoise._tables.numbers import decimal_mark, is_missing, is_number
from lightning_symnoise._tables.table import Cell, Column, Table, as_cell, folded, listing
from lightning_symnoise._tables.tag_lists import Lists
from lightning_symnoise._tables.target_cells import Marks, Numbers
from lightning_symnoise._tasks import Edits, MultiLabel, Regression


class Targets:
    """A part is a column, a place in one column's vectors, or a tag that one column lists.

    Attributes:
        values: ``[N, K]`` float32, with NaN for the unknown.
        names: Of the parts.
    """

    def __init__(
        self, table: Table, columns: list[str], task: str, unlabelled: Collection[str] = ()
    ) -> None:
        self.columns, self.task, first = columns, task, table.columns[columns[0]]
        self._lists: Lists | None = None
        self._parts: list[Marks | Numbers] = []
        self._in_one = len(columns) == 1 and (task == MultiLabel.name or _holds_vectors(first))
        if not self._in_one:
            parts = {name: _flat(table, name) for name in columns}
        elif isinstance(first, np.ndarray) and first.ndim > 1 and self._is_by_place(first):
            parts = {str(k): one for k, one in enumerate(first.reshape(len(first), -1).T)}
        else:
            self._lists = Lists(_as_lists(first))
            parts = self._by_place(self._lists)
        self.names = list(parts)
        if self._lists is not None and not parts:
            self._read_tags(self._lists, unlabelled)
            return
        mark = "." if self._in_one else decimal_mark(table.columns.values())
        for name, column in parts.items():
            given = (columns[0] if self._in_one else name), column, unlabelled
            self._parts.append(Marks(*given) if task == MultiLabel.name else Numbers(*given, mark))
        with np.errstate(over="ignore"):
            self.values = np.stack([one.values.astype(np.float32) for one in self._parts], 1)

    def rounded(self, edits: Edits) -> Edits:
        """Our estimates, as exact as the table's own numbers."""
        if not self._parts:
            return edits
        return tuple((k, before, self._parts[k].rounded(after)) for k, before, after in edits)

    def cells(self, edits: dict[int, Edits]) -> dict[str, dict[int, Cell]]:
        """By column and row."""
        cells: dict[str, dict[int, Cell]] = {}
        for row, own in edits.items():
            new = {k: self._parts[k].cell(row, after) for k, _, after in own if self._parts}
            if not self._in_one:
                for part, cell in new.items():
                    cells.setdefault(self.columns[part], {})[row] = cell
                continue
            if self._lists is None:
                cell = Cell("", new)
            elif self._parts:
                cell = self._lists.with_values(row, new)
            else:
                added = [self.names[part] for part, _, after in own if after]
                removed = {self.names[part] for part, _, after in own if not after}
                cell = self._lists.with_tags(row, added, removed)
            cells.setdefault(self.columns[0], {})[row] = cell
        return cells

    def check_copy(self, copy: "Targets", edits: dict[int, Edits], dropped: set[int]) -> None:
        wanted = self.values.copy()
        for row, own in edits.items():
            for part, _, after in own:
                wanted[row, part] = after
        wanted = np.delete(wanted, list(dropped), 0)
        # A tag that no row lists any more is gone.
        places = {name: part for part, name in enumerate(copy.names)}
        for part, name in enumerate(self.names):
            found = copy.values[:, places.pop(name)] if name in places else 0 * wanted[:, part]
            if not np.array_equal(found, wanted[:, part], equal_nan=True):
                raise ValueError(f"The target {name!r} holds other values.")
        if places:
            raise ValueError(f"It has the new tags {listing(places)}.")

    def _is_by_place(self, vectors: np.ndarray) -> bool:
        """Otherwise each row happens to list equally many tags, by number."""
        return self.task == Regression.name or (vectors[0].size > 1 and not (vectors > 1).any())

    def _by_place(self, lists: Lists) -> dict[str, Column]:
        rows = [row for row in lists.rows if row is not None]
        sizes, words = set(map(len, rows)), {one.lower() for row in rows for one in row}
        marks = words <= {"0", "1", "-1", "-100", "true", "false", "nan", "none"} and sizes != {1}
        if self.task == Regression.name and len(sizes) != 1:
            raise ValueError(f"The lists in {self.columns[0]!r} have {listing(sizes)} numbers.")
        if self.task != Regression.name and not (marks and len(sizes) == 1):
            return {}
        return {str(k): [row[k] if row else "" for row in lists.rows] for k in range(max(sizes))}

    def _read_tags(self, lists: Lists, unlabelled: Collection[str]) -> None:
        rows = [None if row and set(row) <= set(unlabelled) else row for row in lists.rows]
        self.names = sorted({tag for row in rows for tag in row or ()})
        if len(rows) * len(self.names) > MOST_TARGETS:
            raise ValueError(
                f"{self.columns[0]!r} lists {len(self.names):,} tags in {len(rows):,} rows, and "
                f"the limit is {MOST_TARGETS:,} for their product. Audit it in parts."
            )
        places = {name: part for part, name in enumerate(self.names)}
        self.values = np.zeros((len(rows), len(places)), np.float32)
        for values, row in zip(self.values, rows, strict=True):
            values[slice(None) if row is None else [places[tag] for tag in row]] = (
                np.nan if row is None else 1
            )


def target_columns(table: Table, patterns: Sequence[str]) -> list[str]:
    """Each is a column's name or, with ``*``, stands for several."""
    found = []
    for one in patterns:
        named = "*" not in one or folded(one) in map(folded, table.columns)
        matching = [] if named else [name for name in table.columns if fnmatchcase(name, one)]
        found += matching or [table.find(one, "--labels")]
    return list(dict.fromkeys(found))


def task_of_columns(table: Table, columns: list[str]) -> str | None:
    """None for classes, which one column holds unless it is plainly a measurement."""
    first = table.columns[columns[0]]
    if len(columns) == 1 and not (isinstance(first, np.ndarray) and first.size > len(first)):
        cells = [cell for cell in table.texts(columns[0]) if not is_missing(cell)]
        _, counts = np.unique(np.array(cells, object), return_counts=True)
        if 2 * (counts == 1).sum() <= len(cells) or not all(map(is_number, cells)):
            return None
        numbers = Targets(table, columns, Regression.name).values
        return Regression.name if (np.nan_to_num(numbers) % 1).any() else None
    try:
        tags = Targets(table, columns, MultiLabel.name)
    except ValueError:
        tags = None
    if tags is not None and tags._parts:
        if ((tags.values == 1).sum(1) > 1).any():
            return MultiLabel.name
        raise ValueError(
            f"No row has more than one 1 in {listing(columns, 5)}. If each row has one class, put "
            "it in one column. If it could have several, pass --task multilabel."
        )
    if len(columns) == 1 and not (np.nan_to_num(np.asarray(first, float)) % 1).any():
        raise ValueError(
            f"{columns[0]!r} holds lists of whole numbers. Pass --task multilabel if they are "
            "tags, or --task regression if they are outputs."
        )
    return Regression.name


def _holds_vectors(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return column.ndim > 1
    return next(filter(None, map(str.strip, column)), "").startswith("[")


def _flat(table: Table, name: str) -> Column:
    column = table.columns[name]
    return column if np.ndim(column[0]) == 0 else table.texts(name)


def _as_lists(column: Column) -> list[str]:
    if isinstance(column, list):
        return column
    rows = column.reshape(len(column), -1).tolist()
    return [f"[{', '.join(as_cell(one) for one in row if one == one)}]" for row in rows]
