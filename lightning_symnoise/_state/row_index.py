"""Which row of the history belongs to which sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._state.epoch import EpochPredictions, Ids, ids_from_array, ids_to_array


@dataclass
class RowIndex:
    """The ids of the rows, and their positions in the dataset (-1 where unknown).

    A dataset's rows are known from the start. Rows named by the user's own ids join as they
    are met. They stand in the dataset's order where that is known and are sorted by id where it
    is not, so that neither shuffling nor the number of processes changes a report.
    """

    ids: Ids
    positions: Tensor

    @staticmethod
    def of(ids: Ids) -> "RowIndex":
        positions = torch.arange(len(ids))
        # Neither is ever changed in place, so one tensor can serve as both, in checkpoints too.
        same = isinstance(ids, Tensor) and ids.dtype == positions.dtype and ids.equal(positions)
        return RowIndex(positions if same else ids, positions)

    def __len__(self) -> int:
        return len(self.ids)

    def share_known(self, visits: EpochPredictions) -> float:
        """The overlap of the visits' own ids and ours, as a share of the larger set."""
        assert visits.ids is not None
        known, named = _index(self.ids).unique(), _index(visits.ids).unique()
        return int(known.isin(named).sum()) / max(len(known), len(named))

    def add_rows(self, visits: EpochPredictions) -> tuple[Tensor, Tensor | None]:
        """Each visit's row and, if rows had to be added, where each of the earlier rows went."""
        if visits.ids is None:
            return visits.positions, None
        known, index = len(self), _index(self.ids)
        # A hash table finds the rows of a later epoch several times as fast as sorting does.
        if known and index.is_unique:
            found = index.get_indexer(_index(visits.ids))
            if (found >= 0).all():
                return torch.from_numpy(found), None
        named = ids_to_array(visits.ids)
        everyone = np.concatenate([ids_to_array(self.ids).astype(named.dtype), named])
        ids, first, which = np.unique(everyone, return_index=True, return_inverse=True)
        claimed = torch.cat([self.positions, visits.positions]).numpy()
        positions = claimed[first]
        if positions.min() < 0:
            positions[:] = -1
        order = positions.argsort(kind="stable")
        rows = torch.from_numpy(order.argsort(kind="stable")[which])
        self.ids, self.positions = ids_from_array(ids[order]), torch.from_numpy(positions[order])
        return rows[known:], rows[:known]


def _index(ids: Ids) -> Any:
    import pandas as pd  # slow to import, and needed only for the user's own ids

    array = ids_to_array(ids)
    return pd.Index(array, dtype=array.dtype, copy=False)
