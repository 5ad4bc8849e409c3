"""Rows with equal features, which must not vouch for each other."""

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks

_GLANCE = 16


def duplicate_sets(values: Tensor) -> Tensor:
    """``[N]`` numbers that are equal for rows with equal values, from 0 in order of appearance."""
    import pandas as pd

    # A few columns tell most rows apart, and only the others are read whole.
    few = _canonical(values[:, :: 1 + values.shape[1] // _GLANCE].double()).numpy()
    keys = np.random.default_rng(0).integers(2**63, size=few.shape[1] * 2, dtype=np.uint64)
    digests = (few.view(np.uint32) @ keys).view(np.int64)
    alike = torch.from_numpy(np.flatnonzero(pd.Index(digests).duplicated(keep=False)))
    for chunk in row_chunks(len(alike), values.shape[1]):
        rows = _canonical(values[alike[chunk]]).numpy()
        digests[alike[chunk].numpy()] = [hash(row.tobytes()) for row in rows]
    return torch.from_numpy(pd.factorize(digests)[0])


def _canonical(values: Tensor) -> Tensor:
    """Zero and NaN each have several bit patterns."""
    return (values + 0).nan_to_num_(nan=torch.inf).contiguous()
