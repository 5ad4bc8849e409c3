"""Users' columns of labels as plain Python values."""

from collections.abc import Iterable
from math import isnan
from typing import Any

import numpy as np
import torch
from torch import Tensor


def plain_values(column: Any, name: str) -> list[Any]:
    """A tensor, array, series or other sequence of single values, as a list."""
    values = _plain(column)
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a sequence, even of one value, but is {column!r:.60}.")
    return [_single(_plain(value), name) for value in values]


def is_unlabelled(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # pandas' NA is told by its name, so that pandas need not be installed.
    missing = value is None or type(value).__name__ == "NAType"
    return missing or (isinstance(value, float) and isnan(value))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _single(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise ValueError(f"`{name}` must hold one value a row, but a row has {len(value)}.")
        return _single(value[0], name)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def frame_index(*columns: Any) -> Any:
    """The index of the first DataFrame or Series among them, unless it only counts the rows."""
    index = next((one.index for one in columns if hasattr(one, "iloc")), None)
    return None if index is None or np.array_equal(index, np.arange(len(index))) else index


def row_ids(ids: Any, rows: int) -> Tensor | list[str]:
    """Whole numbers stay numbers, anything else becomes text, and the default is the position."""
    if ids is None:
        return torch.arange(rows)
    array = np.asarray(ids.cpu() if isinstance(ids, Tensor) else ids)
    if array.shape != (rows,):
        raise ValueError(f"Expected {rows:,} ids, one a row, but got shape {list(array.shape)}.")
    if array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
        return torch.from_numpy(array.astype(np.int64))
    return list(map(str, array.tolist()))
