"""Columns that give the labels away. One that was derived from them vouches for the wrong ones."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import numpy as np

_NEARLY = 0.9  # of the labels that the largest class would get wrong
_MARKS = 3  # for each class, in a copy of the labels
_FEWEST = 20  # rows, below which a column can agree with the labels by chance
_ROWS_AT_ONCE = 256


class Leak(Enum):
    COPY = auto()
    POSSIBLE = auto()


def leak_of(cells: np.ndarray, labels: np.ndarray) -> Leak | None:
    """``cells`` are numbers or text, with NaN or "" for an empty one. Unlabelled rows have -1."""
    import pandas as pd

    cells, labels = cells[labels >= 0], labels[labels >= 0]
    if len(labels) < _FEWEST:
        return None
    filled = cells != "" if cells.dtype == object else ~np.isnan(cells)
    levels = pd.factorize(cells, use_na_sentinel=False)[0]
    # An empty cell can be a gap in the copy, or the mark of one class.
    found = {_by_levels(levels, labels)}
    if len(labels) > filled.sum() >= len(labels) / 2:
        found.add(_by_levels(levels[filled], labels[filled]))
    if cells.dtype != object and filled.mean() >= 0.5 and cuts(cells[filled], labels[filled]):
        found.add(Leak.POSSIBLE)
    return next((leak for leak in Leak if leak in found), None)


def leak_of_levels(column: Any, labels: np.ndarray) -> Leak | None:
    """The same for a Series or an array, by which of its cells are equal."""
    import pandas as pd

    codes, levels = pd.factorize(column)
    if 2 * len(levels) > len(codes):  # which spares measurements the sorting
        return None
    return leak_of(np.where(codes < 0, np.nan, codes), labels)


def telling_columns(matrix: Any, labels: np.ndarray) -> list[int]:
    """Those of an array or a CSR matrix that each give nearly every label."""
    if not (labels >= 0).any():
        return []
    largest = labels == np.bincount(labels[labels >= 0]).argmax()
    sides = np.flatnonzero(largest), np.flatnonzero(~largest & (labels >= 0))
    count = min(_ROWS_AT_ONCE, *map(len, sides))
    own, other = (rows[:: len(rows) // count][:count] for rows in sides)
    # A few rows rule out most columns: cells must agree within a class, and differ between classes.
    apart = _differences(matrix[own], matrix[other]) > 0.75 * count
    alike = _differences(matrix[own], matrix[np.roll(own, 1)]) < 0.75 * count
    places = np.flatnonzero(apart & alike).tolist()
    return [k for k in places if leak_of_levels(_dense(matrix[:, [k]])[:, 0], labels)]


def joint_copy(matrix: Any, labels: np.ndarray) -> list[int]:
    """The columns of an array or a CSR matrix that together repeat the labels, as one-hot ones do.

    Each has one value in a class, and no two classes have the same values in all of them.
    """
    known = np.flatnonzero(labels >= 0)
    known = known[np.bincount(labels[known])[labels[known]] > 1]
    _, first, classes = np.unique(labels[known], return_index=True, return_inverse=True)
    if len(known) < _FEWEST or len(first) < 3:  # of two classes, one column would be a copy
        return []
    marks = matrix[known[first]]
    places = np.flatnonzero(_differences(marks[1:], marks[:-1]))
    for start in range(0, len(known), _ROWS_AT_ONCE):
        if not len(places):
            return []
        rows = slice(start, start + _ROWS_AT_ONCE)
        cells, expected = matrix[known[rows]][:, places], marks[classes[rows]][:, places]
        places = places[_differences(cells, expected) == 0]
    sums = marks[:, places] @ np.random.default_rng(0).random(len(places))
    return places.tolist() if len(np.unique(sums)) == len(first) else []


def joint_copy_among(columns: Iterable[Any], labels: np.ndarray) -> list[int]:
    """The same for the columns of a table, whatever their cells hold."""
    import pandas as pd

    classes, codes = len(np.unique(labels)), {}
    for place, column in enumerate(columns):
        if len(pd.unique(column)) <= classes:
            codes[place] = pd.factorize(column)[0].astype(np.int32)
    found = joint_copy(np.stack(list(codes.values()), 1), labels) if codes else []
    return np.array(list(codes))[found].tolist()


def _differences(one: Any, other: Any) -> np.ndarray:
    return np.asarray((one != other).sum(0)).ravel()


def _dense(cells: Any) -> np.ndarray:
    return cells if isinstance(cells, np.ndarray) else cells.toarray()


def cuts(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether each class has a range of the numbers to itself."""
    order = numbers.argsort()
    steps = np.diff(labels[order]) != 0
    return 0 < steps.sum() == len(np.unique(labels)) - 1 and np.diff(numbers[order])[steps].all()


def _by_levels(levels: np.ndarray, labels: np.ndarray) -> Leak | None:
    sizes, classes = np.bincount(levels), np.bincount(labels)
    pairs, counts = np.unique(levels * len(classes) + labels, return_counts=True)
    commonest = np.zeros(len(sizes), np.int64)
    np.maximum.at(commonest, pairs // len(classes), counts)
    misfits, others = len(labels) - commonest.sum(), len(labels) - classes.max()
    # A value that occurs once tells nothing of any other row.
    lone = ((sizes[levels] == 1) & (labels != classes.argmax())).sum()
    if misfits + lone >= (1 - _NEARLY) * others:
        return None
    few = (sizes > 1).sum() <= _MARKS * np.count_nonzero(classes)
    return Leak.COPY if few and not misfits and (sizes == 1).mean() < 0.75 else Leak.POSSIBLE
