"""Parquet. The copy has the schema of the original."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.table import (
    MOST_UNPACKED_MB,
    Cell,
    Column,
    Edits,
    Table,
    as_column,
    check_rows,
    check_size,
)


def read_parquet(path: Path) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            check_rows(file.metadata.num_rows, path)
            groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
            size = sum(group.total_byte_size for group in groups)
            check_size(size, MOST_UNPACKED_MB, f"Unpacked, {path}")
            stored = file.read()
    except pa.ArrowException as error:
        raise ValueError(f"{path} is damaged, or is not a Parquet file ({error}).") from error
    metadata = stored.schema.metadata or {}
    names = _class_names(metadata)
    stored, implied = _with_index(stored)
    columns = {name: _column(stored[name], names.get(name)) for name in stored.column_names}

    def write(edits: Edits, out: Path) -> None:
        sources = np.arange(len(stored))
        sources[list(edits.donors)] = list(edits.donors.values())
        place = stored.column_names.index(edits.label)
        copy = stored.set_column(place, stored.field(place), stored[place].take(sources))
        for name, cells in edits.cells.items():
            place, sources = stored.column_names.index(name), np.arange(len(stored))
            sources[list(cells)] = len(stored) + np.arange(len(cells))
            copy = copy.set_column(
                place, stored.field(place), _extended(stored, name, cells).take(sources)
            )
        kept = np.delete(np.arange(len(stored)), list(edits.dropped))
        if implied and not edits.dropped:
            copy = copy.drop_columns(implied).replace_schema_metadata(metadata)
        with atomic_write(out) as file:
            pq.write_table(copy.take(kept), file)

    return Table(columns, write, implied=implied)


def _extended(stored: Any, name: str, cells: Mapping[int, Cell]) -> Any:
    """A column, followed by its new cells."""
    column, kind = stored[name], stored[name].type
    old = column.take(list(cells)).to_pylist()
    new = [cell.like(value) for cell, value in zip(cells.values(), old, strict=True)]
    try:
        return pa.chunked_array([*column.chunks, pa.array(new).cast(kind)], kind)
    except pa.ArrowException as error:
        raise ValueError(
            f"The column {name!r} holds {kind}, which an edit is not ({error})."
        ) from error


def _with_index(stored: Any) -> tuple[Any, list[str]]:
    """pandas stores evenly spaced ids as a range. As a column, they survive a dropped row."""
    about, implied = stored.schema.pandas_metadata or {}, []
    levels = about.get("index_columns", [])
    for level, index in enumerate(levels):
        if not isinstance(index, dict):
            continue
        name, ids = index["name"], range(index["start"], index["stop"], index["step"])
        if len(ids) != len(stored) or (len(levels), name, ids) == (1, None, range(len(ids))):
            continue
        free = isinstance(name, str) and name not in stored.column_names
        levels[level] = field = name if free else f"__index_level_{level}__"
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        about["columns"].append({"name": name, "field_name": field, **types})
        metadata = stored.schema.metadata | {b"pandas": json.dumps(about)}
        stored = stored.append_column(field, pa.array(ids)).replace_schema_metadata(metadata)
        implied.append(field)
    return stored, implied


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face datasets store classes as numbers, and their names beside the schema."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        name: one["names"]
        for name, one in features.items()
        if isinstance(one, dict) and one.get("_type") == "ClassLabel"
    }


def _column(stored: Any, names: list[str] | None) -> Column:
    kind = stored.type
    if names:
        known = dict(enumerate(names))
        return [known.get(number, "") for number in stored.to_pylist()]
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not stored.null_count):
        return stored.to_numpy()
    listed = pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind)
    if listed and pa.types.is_floating(kind.value_type) and not stored.null_count:
        # Embeddings, as Python's floats, would take ten times the memory.
        vectors = stored.to_numpy()
        if len({len(one) for one in vectors}) == 1:
            return np.stack(vectors)
    return as_column(stored.to_pylist())
