"""Each row's nearest other rows: exactly for a few thousand, and within cells for more."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import inner_products, row_chunks, stable_argsort

_MOST_EXACT_ROWS = 6_000
_CELLS, _ROUNDS, _ROWS_FOR_CELLS = 128, 3, 8_192  # of k-means
_MOST_CANDIDATES, _MOST_DISTANCES = 1_024, 300_000_000


def nearest(x: Tensor, known: int, folds: Tensor, count: int) -> Tensor:
    """``[N, count]`` of the first ``known`` rows, nearest first, and none from a row's own fold.

    The rows must be in random order. A place that no row can fill holds -1.
    """
    found, folds = torch.empty(len(x), count, dtype=torch.int32), folds.int()
    for rows, candidates in _cells(x, known, count):
        points, theirs = x[candidates], folds[candidates]
        for chunk in row_chunks(len(rows), len(candidates) // 2):
            part = rows[chunk]
            closeness = _closeness(x[part], points).numpy()
            np.copyto(closeness, -np.inf, where=folds[part, None].numpy() == theirs.numpy())
            places = _largest(closeness, count)
            values, order = torch.from_numpy(closeness).gather(1, places).sort(1, descending=True)
            chosen = candidates[places.gather(1, order)]
            found[part] = chosen.masked_fill_(values == -torch.inf, -1).int()
    return found


def _cells(x: Tensor, known: int, count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows of each cell, and the known rows that lie in it or nearest to its border."""
    if len(x) <= _MOST_EXACT_ROWS:
        yield torch.arange(len(x)), torch.arange(known)
        return
    sample, centres = x[:_ROWS_FOR_CELLS], x[:_CELLS]
    for _ in range(_ROUNDS):
        cells = _cell_of(sample, centres)
        sizes = cells.bincount(minlength=len(centres))[:, None]
        centres = (torch.zeros_like(centres).index_add_(0, cells, sample) / sizes)[sizes[:, 0] > 0]
    most = min(max(_MOST_DISTANCES // len(x), 2 * count), _MOST_CANDIDATES, known)
    # Against a row's own centre, so that a rare class far from every centre still finds itself.
    closeness = _closeness(x[:known], centres)
    candidates = _largest(
        (closeness - closeness.amax(1, keepdim=True)).T.contiguous().numpy(), most
    )
    cells = _cell_of(x, centres)
    members = stable_argsort(cells).split(cells.bincount(minlength=len(centres)).tolist())
    yield from zip(members, candidates, strict=True)


def _cell_of(x: Tensor, centres: Tensor) -> Tensor:
    parts = (_closeness(x[rows], centres).numpy() for rows in row_chunks(*x.shape))
    return torch.from_numpy(np.concatenate([part.argmax(1) for part in parts]))


def _closeness(x: Tensor, points: Tensor) -> Tensor:
    """Minus half the squared distance, up to a constant for each row."""
    return inner_products(x, points, -torch.linalg.vector_norm(points, dim=1).square() / 2)


def _largest(values: np.ndarray, count: int) -> Tensor:
    """Their places in each row, in no order. NumPy is three times as fast as ``topk``."""
    return torch.from_numpy(values.argpartition(-count, axis=1)[:, -count:])
