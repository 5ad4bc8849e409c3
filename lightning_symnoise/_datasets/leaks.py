"""Columns that give the labels away. One that was derived from them vouches for the wrong ones."""

from enum import Enum, auto
from typing import Any

import numpy as np

_NEARLY = 0.9  # of the labels that the largest class would get wrong
_MARKS = 3  # for each class, in a copy of the labels
_FEWEST = 20  # rows, below which a column can agree with the labels by chance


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


def is_near_copy(column: Any, labels: np.ndarray) -> bool:
    """Whether a Series is a copy of the labels, but for gaps or a few marks for one class."""
    codes, levels = column.factorize()
    if 2 * len(levels) > len(codes):  # which spares measurements the sorting
        return False
    return leak_of(np.where(codes < 0, np.nan, codes), labels) is Leak.COPY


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
