"""Columns that repeat a tag or a regression target, and so would vouch for every value of it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets.features import Matrix, as_matrix

_MOST_ROWS, _MOST_CELLS = 2_000, 20_000_000
_FEWEST = 5  # rows off a target's commonest value, below which a column can agree by chance
_SAME_ORDER = 1 - 1e-6


def matrix_without_copies(features: Any, targets: Tensor) -> Matrix:
    """As `as_matrix`, for targets ``[N, K]``."""
    import pandas as pd

    leaks, unlabelled = [], torch.full((len(targets),), -1)
    if named := isinstance(features, pd.DataFrame) and len(features) == len(targets):
        places = np.flatnonzero([one.kind in "biuf" for one in features.dtypes])
        cells = features.iloc[:, places].to_numpy(float, na_value=np.nan)
        if len(places := places[target_copies(cells, targets.numpy())]) == features.shape[1] > 0:
            raise ValueError("No column can be used: each repeats a target.")
        leaks = list(map(str, features.columns[places]))
        features = features.iloc[:, np.delete(np.arange(features.shape[1]), places)]
    values, ignored, *_ = as_matrix(features, unlabelled)
    if not named and isinstance(values, Tensor):
        copies = target_copies(values.numpy(), targets.numpy())
        if copies.any() and not copies.all():
            values, leaks = values[:, ~copies], list(map(str, copies.nonzero()[0]))
    return Matrix(values, ignored, leaks, [])


def target_copies(cells: Any, targets: np.ndarray) -> np.ndarray:
    """``[d]`` whether each of the columns ``[N, d]`` orders the rows as one of ``[N, K]`` does.

    That is also so of a target in another unit, or of its logarithm.
    """
    import pandas as pd

    count = min(len(targets), _MOST_ROWS, max(_MOST_CELLS // max(cells.shape[1], 1), 50))
    rows = np.linspace(0, len(targets) - 1, count).astype(int)
    ours, theirs = (pd.DataFrame(np.asarray(one[rows], float)) for one in (cells, targets))
    theirs = theirs.loc[:, (theirs - theirs.median()).abs().gt(0).sum() >= _FEWEST]
    # A copy may have values in a row that has no target.
    known = theirs.notna().any(axis=1)
    one, other = _unit_length(ours[known]), _unit_length(theirs[known])
    return (np.abs(one.T @ other) > _SAME_ORDER).any(1)


def _unit_length(table: Any) -> np.ndarray:
    ranks = table.rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    return centred / np.linalg.norm(centred, axis=0).clip(min=1e-12)
