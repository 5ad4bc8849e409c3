"""Working on a few rows at a time, so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_CELLS_AT_ONCE = 1 << 19


def row_chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows small enough that ``width`` numbers for each take a few megabytes."""
    step = max(1, _CELLS_AT_ONCE // max(1, width))
    return (slice(start, start + step) for start in range(0, rows, step))


def sample_of(rows: int, most: int) -> Tensor | slice:
    """At most so many rows, rising, and always the same ones."""
    if rows <= most:
        return slice(None)
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(rows, most, replace=False)))
