"""Splits in which duplicates, and the rows of one group, stay together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def units(duplicates: Tensor, groups: Any) -> Tensor:
    """``[N]`` numbers from 0 that are equal for rows which must not judge each other."""
    import pandas as pd
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if groups is None:
        return duplicates
    rows = len(duplicates)
    array = np.asarray(groups.cpu() if isinstance(groups, Tensor) else groups, dtype=object)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"Expected {rows:,} groups, one a row, but got shape {list(array.shape)}.")
    codes = pd.factorize(array.ravel())[0]
    grouped, sets = codes >= 0, duplicates.numpy()
    links = np.ones(grouped.sum(), dtype=bool), (sets[grouped], rows + codes[grouped])
    parts = connected_components(coo_array(links, shape=(2 * rows, 2 * rows)), directed=False)[1]
    return torch.from_numpy(pd.factorize(parts[sets])[0])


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
