"""Users' columns of labels as plain Python values."""

from collections.abc import Iterable
from math import isnan
from typing import Any


def plain_values(column: Any, name: str) -> list[Any]:
    """A tensor, array, series or other sequence of single values, as a list."""
    values = _plain(column)
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a sequence, even of one value, but is {column!r:.60}.")
    return [_single(_plain(value), name) for value in values]


def is_blank(value: Any) -> bool:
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
