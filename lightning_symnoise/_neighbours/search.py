"""Nearest neighbours: exact for few rows, within k-means cells for more, and by HNSW for many."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks, sample_of

MOST_EXACT, MOST_IN_CELLS = 8192, 600_000
_CELL_ROWS = 256

# From n rows and a count to the [n, count] nearest other rows. A row's own number fills a gap.
Search = Callable[[Tensor, int], Tensor]


def searcher(points: Tensor) -> Search:
    if len(points) <= MOST_EXACT:
        return partial(nearest, points)
    # usearch has no wheel for a few platforms.
    return (
        _graph(points) if len(points) > MOST_IN_CELLS and find_spec("usearch") else _cells(points)
    )


def nearest(points: Tensor, rows: Tensor, count: int) -> Tensor:
    points, found = points - points.mean(0), rows[:, None].repeat(1, count)
    offsets, count = points.square().sum(1) / -2, min(count, len(points) - 1)
    for part in row_chunks(len(rows), len(points)) if count else ():
        closeness = torch.addmm(offsets, points[rows[part]], points.T)
        closeness.scatter_(1, rows[part, None], -torch.inf)
        found[part, :count] = _best(closeness)[:, None] if count == 1 else closeness.topk(count)[1]
    return found


def _best(closeness: Tensor) -> Tensor:
    return torch.from_numpy(closeness.numpy().argmax(1))  # ten times as fast as torch's


def _cells(points: Tensor) -> Search:
    """A row is looked up in its nearest cell, and can also be found in its second nearest."""
    size = len(points) // _CELL_ROWS
    centres, sample = (
        points[sample_of(len(points), size)],
        points[sample_of(len(points), 32 * size)],
    )
    for _ in range(4):
        home = _two_nearest(sample, centres)[0]
        centres = centres.scatter_reduce(0, home[:, None].expand_as(sample), sample, "mean")
    homes = _two_nearest(points, centres)
    members = [one % len(points) for one in _by_cell(homes.flatten(), size)]
    places = torch.empty(len(points), dtype=torch.long)
    for cell, count in zip(members, homes[0].bincount(minlength=size).tolist(), strict=True):
        places[cell[:count]] = torch.arange(count)

    def search(rows: Tensor, count: int) -> Tensor:
        found = torch.empty(len(rows), count, dtype=torch.long)
        for cell, asked in zip(members, _by_cell(homes[0, rows], size), strict=True):
            if len(asked):
                found[asked] = cell[
                    nearest(points.index_select(0, cell), places[rows[asked]], count)
                ]
        return found

    return search


def _two_nearest(points: Tensor, centres: Tensor) -> Tensor:
    found, offsets = torch.empty(2, len(points), dtype=torch.long), centres.square().sum(1) / -2
    for rows in row_chunks(len(points), len(centres)):
        closeness = torch.addmm(offsets, points[rows], centres.T)
        found[0, rows] = _best(closeness)
        found[1, rows] = _best(closeness.scatter_(1, found[0, rows, None], -torch.inf))
    return found


def _by_cell(cells: Tensor, size: int) -> tuple[Tensor, ...]:
    return cells.argsort(stable=True).split(cells.bincount(minlength=size).tolist())


def _graph(points: Tensor) -> Search:
    from usearch.index import Index

    index = Index(
        ndim=points.shape[1],
        metric="l2sq",
        dtype="f16",
        connectivity=12,
        expansion_add=32,
        expansion_search=32,
    )
    # On several threads the graph would differ from run to run.
    index.add(np.arange(len(points)), points.numpy(), threads=1)

    def search(rows: Tensor, count: int) -> Tensor:
        found = rows[:, None].repeat(1, count + 1)
        for part in row_chunks(len(rows), count + 1):
            asked = points[rows[part]].numpy()
            keys = index.search(asked, count + 1, threads=torch.get_num_threads())
            sizes = np.reshape(getattr(keys, "counts", len(keys)), (-1, 1))
            listed = np.arange(count + 1) < sizes
            flat = np.atleast_2d(keys.keys)
            found[part].numpy()[listed] = flat[listed[:, : flat.shape[1]]]
        return found.gather(1, (found == rows[:, None]).argsort(dim=1, stable=True)[:, :count])

    return search
