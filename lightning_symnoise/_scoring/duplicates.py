"""Rows with equal features, which must not vouch for each other."""

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks


def duplicate_sets(values: Tensor) -> Tensor:
    """``[N]`` numbers that are equal for rows with equal values, from 0 in order of appearance."""
    import pandas as pd

    digests = []
    for chunk in row_chunks(*values.shape):
        # Zero and NaN each have several bit patterns.
        rows = (values[chunk] + 0).nan_to_num_(nan=torch.inf)
        digests += [hash(row.tobytes()) for row in rows.numpy()]
    return torch.from_numpy(pd.factorize(np.array(digests))[0])
