"""An ``.npz`` file, whose columns are the arrays that are as long as the labels."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from lightning_symnoise._datasets import CLASS_KEYS, FEATURE_KEYS, read_array
from lightning_symnoise._files import atomic_write
from lightning_symnoise._tables.table import (
    MOST_UNPACKED_MB,
    Cell,
    Column,
    Edits,
    Table,
    as_cell,
    check_rows,
    check_size,
    find_name,
)

_SPLIT = re.compile(r"(?:^|_)(test|val|valid|validation)(?:_|$)", re.IGNORECASE)


def read_arrays(path: Path, label: str | None, as_classes: bool = True) -> Table:
    try:
        with path.open("rb") as file, NpzFile(file) as archive:
            members = archive.zip.infolist() if archive.zip else []
            check_size(sum(one.file_size for one in members), MOST_UNPACKED_MB, f"Unpacked, {path}")
            arrays = {name: np.asarray(read_array(archive, name)) for name in archive.files}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged, or was not written by numpy.savez.") from error
    label = find_name(label, list(arrays), "--label", "array")
    labels = arrays[label]
    if not labels.ndim:
        raise ValueError(f"The array {label!r} is a single value, not one label a row.")
    check_rows(len(labels), path)
    # Other arrays can have that length by chance.
    own = [
        name
        for name, array in arrays.items()
        if array.shape[:1] == labels.shape[:1]
        and _SPLIT.findall(name) == _SPLIT.findall(label)
        and (name == label or not (name.lower() in CLASS_KEYS or name.endswith("_scale")))
    ]
    columns = {name: _column(arrays[name]) for name in own}
    if as_classes and labels.dtype.kind in "iu" and labels.size == len(labels):
        classes = next((arrays[name] for name in CLASS_KEYS if name in arrays), np.empty(0))
        columns[label] = _named(labels.ravel().tolist(), classes.ravel().tolist())
    # The flat arrays beside a matrix tend to be other versions of the labels.
    others = [name for name in own if name != label]
    features = [name for name in others if name.lower() in FEATURE_KEYS]
    features = features or [name for name in others if arrays[name].ndim > 1]

    def write(edits: Edits, out: Path) -> None:
        copy = arrays | {label: labels.copy()}
        copy[label][list(edits.donors)] = labels[list(edits.donors.values())]
        copy |= {name: _with_cells(arrays[name], cells) for name, cells in edits.cells.items()}
        copy |= {name: np.delete(copy[name], list(edits.dropped), 0) for name in own}
        # Not numpy.savez, which can't store an array that is called "file".
        with atomic_write(out) as file, zipfile.ZipFile(file, "w", members[0].compress_type) as to:
            for name, array in copy.items():
                with to.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    rest = [f"{name} {list(arrays[name].shape)}" for name in arrays if name not in own]
    notes = [f"These arrays don't belong to the {len(labels):,} rows: {', '.join(rest)}."]
    return Table(columns, write, notes * bool(rest), features or None)


def _with_cells(array: np.ndarray, cells: Mapping[int, Cell]) -> np.ndarray:
    texts = array.dtype.kind in "SU"  # a longer one would be cut short
    copy = array.astype(str).astype(object) if texts else array.copy()
    rows = copy.reshape(len(copy), -1)
    for row, cell in cells.items():
        old = rows[row].tolist()
        new = cell.like(old if isinstance(cell.value, dict) else old[0])
        if np.size(new) != len(old):
            raise ValueError(
                f"Each row of the array lists {len(old)} tags, so row {row} cannot list "
                f"{np.size(new)}. Store a 0 or a 1 for each tag, and audit that."
            )
        if array.dtype.kind in "biu" and np.any(np.array(new) % 1):
            raise ValueError(f"The array holds whole numbers, so row {row} cannot be {new}.")
        rows[row] = new
    return (rows.astype(array.dtype.kind) if texts else rows).reshape(array.shape)


def _column(array: np.ndarray) -> Column:
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "M":
        array = np.where(np.isnat(array), "", array.astype(str))
    return [as_cell(value) for value in array.tolist()]


def _named(numbers: list[int], classes: Sequence[object]) -> list[str]:
    """As in `NPZDataModule`, negative numbers are unlabelled, and others index ``classes``."""
    used = set(numbers)
    if used == {-1, 1}:
        return list(map(str, numbers))
    fit = max(used, default=0) < len(classes)
    names = {k: "" if k < 0 else as_cell(classes[k] if fit else k) for k in used}
    return [names[number] for number in numbers]
