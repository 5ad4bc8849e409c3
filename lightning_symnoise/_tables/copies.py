"""A corrected copy, which gets its name only once it has been read back and found right."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lightning_symnoise._tables.read import read_table
from lightning_symnoise._tables.table import Column, Edits, Reading, Table, as_cell


def write_copy(
    table: Table,
    reading: Reading,
    edits: Edits,
    out: Path,
    check: Callable[[Table], None] | None = None,
) -> None:
    """``check`` raises a ``ValueError`` unless the copy's new ``cells`` read as they should."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
        draft = Path(scratch, out.name)
        table.write(edits, draft)
        try:
            copy = read_table(draft, reading._replace(quotes=table.quotes))
            _compare(table, edits, copy)
            if check is not None:
                check(copy)
        except ValueError as error:
            cause = str(error).replace(str(draft), "It")
            raise ValueError(
                f"{out} was not written, because the copy did not read back as it should. {cause} "
                "The original is unchanged. Save it in another format, and audit that with --fixes."
            ) from error
        draft.rename(out)


def _compare(table: Table, edits: Edits, copy: Table) -> None:
    kept = [row for row in range(len(table)) if row not in edits.dropped]
    if len(copy) != len(kept):
        raise ValueError(f"It has {len(copy):,} rows in place of {len(kept):,}.")
    donors = [edits.donors.get(row, row) for row in kept]
    if table.contents:  # a relabelled image has another path, and so another place
        images = _taken(list(table.contents), kept), _taken(table.texts(edits.label), donors)
        found = zip(copy.contents, copy.texts(edits.label), strict=True)
        if sorted(zip(*images, strict=True)) != sorted(found):
            raise ValueError("Some images are damaged, or in the wrong folder.")
        return
    for name, column in table.columns.items():
        wanted = _taken(column, donors if name == edits.label else kept)
        # A column that has no name or no key is gone with its last filled cell.
        now = copy.columns.get(name, [""] * len(kept))
        if new := edits.cells.get(name):
            others = [place for place, row in enumerate(kept) if row not in new]
            wanted, now = _taken(wanted, others), _taken(now, others)
        if not _same(wanted, now):
            raise ValueError(f"The column {name!r} holds other values.")


def _taken(column: Column, rows: list[int]) -> Column:
    return [column[row] for row in rows] if isinstance(column, list) else column[rows]


def _same(one: Column, other: Column) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other, equal_nan=True)
    if isinstance(one, list) and isinstance(other, list) and one == other:
        return True
    # Without the dropped rows, a column may have no gaps left, and be read as numbers.
    if any(isinstance(each, np.ndarray) and each.ndim > 1 for each in (one, other)):
        return True
    cells = (each if isinstance(each, list) else each.tolist() for each in (one, other))
    # A workbook's XML has one spelling for all line ends.
    return all(
        as_cell(a).splitlines() == as_cell(b).splitlines() for a, b in zip(*cells, strict=True)
    )
