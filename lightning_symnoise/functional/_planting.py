"""Flips for a self-test, which must leave every class recognisable."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor


def choose_flips(
    labels: Tensor, n: int, trusted: Sequence[int], seed: int
) -> tuple[Tensor, Tensor]:
    """Up to ``n`` rising rows and a new label for each. Rows labelled -1 are left alone.

    No class loses or gains more than a quarter of its rows, and trusted ones gain none.
    """
    generator, given = np.random.default_rng(seed), labels.numpy()
    spare = np.bincount(given[given >= 0]) // 4
    room = np.maximum(spare, 1)
    room[list(trusted)] = 0
    flips: dict[int, int] = {}
    for row in generator.permutation(np.flatnonzero(given >= 0)):
        old = given[row]
        if not spare[old]:
            continue
        weights = np.where(np.arange(len(room)) == old, 0, room)
        if not weights.any():
            spare[old] = 0
            continue
        flips[row] = generator.choice(len(room), p=weights / weights.sum())
        spare[old] -= 1
        room[flips[row]] -= 1
        if len(flips) == n:
            break
    rows = sorted(flips)
    return torch.tensor(rows, dtype=torch.long), torch.tensor([flips[row] for row in rows]).long()


def wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """Wilson's 90% interval for a share, which stays sensible at 0 and 1."""
    z = NormalDist().inv_cdf(0.95)
    centre, total = hits + z**2 / 2, trials + z**2
    reach = z * sqrt(hits * (trials - hits) / trials + z**2 / 4)
    # Rounding must not leave the share outside its own interval.
    low, high = (centre - reach) / total, (centre + reach) / total
    return (low if hits else 0.0), (high if hits < trials else 1.0)
