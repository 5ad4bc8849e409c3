"""A stable argsort that keeps up with millions of rows."""

import numpy as np
import torch
from torch import Tensor


def stable_argsort(values: Tensor, descending: bool = False) -> Tensor:
    """The same as ``values.argsort(stable=True)`` for ``[N]`` values, in a fraction of the time.

    NumPy sorts plain integers with vector instructions. So each value goes into the upper half of
    one, and its position into the lower half, where it also breaks ties.
    """
    keys = _as_int32(values.detach()) if values.is_cpu and 0 < len(values) < 2**32 else None
    if keys is None:
        return values.argsort(descending=descending, stable=True)
    packed = (~keys if descending else keys).astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(packed), dtype=np.uint32)
    packed.sort()
    packed &= 2**32 - 1
    return torch.from_numpy(packed)


def _as_int32(values: Tensor) -> np.ndarray | None:
    """Integers in the order of the values, if 32 bits can hold that order."""
    if values.dtype == torch.float32 and not values.max().isnan():
        bits = values.numpy().view(np.int32)
        # A float is a sign and a size, and sizes are ordered as their bits are.
        signs = bits >> 31
        return ((bits & (2**31 - 1)) ^ signs) - signs
    if (
        not values.is_floating_point()
        and -(2**31) <= int(values.min()) <= int(values.max()) < 2**31
    ):
        return values.int().numpy()
    return None
