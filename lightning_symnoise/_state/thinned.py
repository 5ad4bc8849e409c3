"""The votes of the epochs that a history no longer keeps. Its places are in no order."""

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import Tally, row_chunks


def empty_tally(rows: int, dtype: torch.dtype) -> Tally:
    return Tally(
        torch.empty(rows, 0, dtype=dtype),
        torch.empty(rows, 0, dtype=torch.float64),
        torch.zeros(rows, dtype=torch.float64),
    )


def is_crowded(tally: Tally) -> bool:
    """Whether some row has no place for another class. Places fill from the first."""
    return tally.classes.shape[1] == 0 or bool(tally.classes[:, -1].max() >= 0)


def widened(tally: Tally, places: int) -> Tally:
    more = (0, 0), (0, places - tally.classes.shape[1])
    classes = np.pad(tally.classes.numpy(), more, constant_values=-1)
    weights = np.pad(tally.weights.numpy(), more)
    return Tally(torch.from_numpy(classes), torch.from_numpy(weights), tally.total)


def add_votes(tally: Tally, predictions: Tensor, fractions: Tensor) -> None:
    """Add one epoch's ``[N]`` predictions, weighted by its ``[K]`` zero-loss fractions, in place.

    A class without a place takes the lightest one, even from a heavier class. Otherwise a row that
    wanders early would shut out the class that it settles on.
    """
    places = tally.classes.shape[1]
    worth = np.append(fractions.double().numpy(), 0)  # the last is for class -1
    for chunk in row_chunks(len(predictions), places + 4):
        classes, weights, total = (part[chunk].numpy() for part in tally)
        said = predictions[chunk].numpy()
        votes = worth.take(said)
        total += votes
        cells = np.flatnonzero(classes == said[:, None])
        placed = cells // places
        weights.reshape(-1)[cells] += votes[placed]
        votes[placed] = 0
        rest = np.flatnonzero(votes)
        lightest = weights.take(rest, axis=0).argmin(1)
        classes[rest, lightest], weights[rest, lightest] = said[rest], votes[rest]


def lost_votes(tally: Tally) -> Tensor:
    """``[N]`` whether some of a row's votes have lost their place."""
    return tally.weights.sum(1) < (1 - 1e-9) * tally.total
