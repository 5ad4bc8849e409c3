"""An endless stream has no epochs, so each time round its rows stands in for one."""

import numpy as np
import torch

from lightning_symnoise._state import EpochPredictions, ids_from_array, ids_to_array


def split_into_passes(visits: EpochPredictions) -> list[EpochPredictions]:
    """Every row's first visit, then every row's second, for as long as most rows have one.

    Counting visits by row makes the result the same for any order, workers or processes.
    """
    assert visits.ids is not None
    _, rows, counts = np.unique(ids_to_array(visits.ids), return_inverse=True, return_counts=True)
    full = int(np.sort(counts)[len(counts) // 2])
    if full < 2:
        return [visits]
    by_row, starts = rows.argsort(kind="stable"), counts.cumsum() - counts
    # Converted once: a list of string ids would otherwise be copied for each lap.
    columns = {
        name: ids_to_array(one)
        for name, one in vars(visits).items()
        if one is not None and name != "units"
    }
    picks = (by_row[starts[counts > lap] + lap] for lap in range(full))

    def lap(pick: np.ndarray) -> EpochPredictions:
        places = torch.full((len(visits),), -1)
        places[pick] = torch.arange(len(pick))
        picked = {name: ids_from_array(column[pick]) for name, column in columns.items()}
        return EpochPredictions(**picked, units=visits.units and visits.units.moved(places))  # type: ignore[arg-type]

    return [lap(pick) for pick in picks]
