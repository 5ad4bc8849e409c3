"""True labels, for scoring experiments."""

from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._state.epoch import Ids


def aligned(true_labels: Any, ids: Ids) -> Tensor:
    """True labels for each row, from those of the training set or of the set that it is part of."""
    truth = torch.as_tensor(true_labels).cpu().long().flatten()
    if len(truth) == len(ids):
        return truth
    if isinstance(ids, Tensor) and 0 <= ids.min() <= ids.max() < len(truth):
        return truth[ids]
    raise ValueError(f"There are {len(truth):,} true_labels for {len(ids):,} rows")
