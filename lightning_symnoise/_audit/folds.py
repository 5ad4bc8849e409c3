"""Splits in which duplicates, and the rows of one group, stay together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._neighbours import components, numbered


def units(duplicates: Tensor, groups: Any) -> Tensor:
    """``[N]`` numbers from 0 that are equal for rows which must not judge each other."""
    if groups is None:
        return numbered(duplicates)
    rows = len(duplicates)
    codes = torch.from_numpy(_factorized(groups, rows, "groups")[0])
    pairs = torch.stack([duplicates, rows + codes])[:, codes >= 0]
    return numbered(components(pairs, 2 * rows)[duplicates])


def read_splits(splits: Any, rows: int) -> tuple[Tensor | None, tuple[str, ...]]:
    """``[N]`` each row's split, or -1, and the splits' names."""
    if splits is None:
        return None, ()
    codes, names = _factorized(splits, rows, "splits")
    named = np.array([*(name != "" for name in names), False])
    return torch.from_numpy(np.where(named[codes], codes, -1)), tuple(map(str, names))


def _factorized(values: Any, rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    import pandas as pd

    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values, dtype=object)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"Expected {rows:,} {name}, one a row, but got shape {list(array.shape)}.")
    return pd.factorize(array.ravel())


def deal(unit: Tensor, labels: Tensor, folds: int) -> Tensor:
    """``[N]`` folds of about one size, with each class spread over them. Draws from torch."""
    sizes = unit.bincount()
    classes = torch.zeros_like(sizes).scatter_reduce_(0, unit, labels, "amax", include_self=False)
    order = torch.randperm(len(sizes))
    for key in (sizes.float().log2().floor(), classes):
        order = order[key[order].argsort(stable=True)]
    return (order.argsort() % folds)[unit]


def conflicts(duplicates: Tensor, labels: Tensor) -> Tensor:
    """``[N]`` a number from 0 for each set of duplicates with several labels, and else -1."""
    known, unlabelled = labels >= 0, torch.zeros(int(duplicates.max()) + 1, dtype=torch.long)
    low, high = (
        unlabelled.scatter_reduce(0, duplicates[known], labels[known], end, include_self=False)
        for end in ("amin", "amax")
    )
    torn = low != high
    return (torn.cumsum(0) - 1)[duplicates].masked_fill(~(torn[duplicates] & known), -1)
