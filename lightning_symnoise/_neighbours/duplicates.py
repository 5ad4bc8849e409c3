"""Groups of rows that lie closer together than chance would put them."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes, row_chunks, sample_of, usual_torch
from lightning_symnoise._neighbours.search import searcher
from lightning_symnoise._neighbours.space import Space
from lightning_symnoise._scoring import duplicate_sets

NEIGHBOURS = 20  # the last one's distance is a row's scale, so no group has more distinct rows
_WIDEST = 0.4  # of that scale, however many dimensions there are
_NEVER, _SELDOM = 1e-7, 1e-3  # the range of a row's chance to get a false twin
_FALSE_SHARE, _LUCKY = 0.05, 4  # of the rows that are found, besides the first few
_FEWEST_ROWS, _SAMPLE = 16, 256


class Survey(NamedTuple):
    """``[N]`` each, but for ``distinct``, the first row of each set of equal ones.

    Attributes:
        groups: Of near-duplicates, from 0 in order of appearance, and -1 for none.
        leaders: The first row that is equal to a row or in its group. In place of the row's own
            features, its leader's make a model that leaves out equal rows leave out the group.
    """

    space: Space
    distinct: Tensor
    groups: Tensor
    leaders: Tensor


@usual_torch()
def survey(values: Any, labels: Tensor, sets: Tensor | None = None, learnt: bool = False) -> Survey:
    """
    Args:
        values: ``[N, d]`` features, or a SciPy CSR matrix.
        labels: ``[N]`` classes, or -1.
        sets: What `duplicate_sets` gives, which a sparse matrix needs.
        learnt: Whether a network made the features, and may have given many inputs the same.
    """
    space, sets = Space(values), duplicate_sets(values) if sets is None else sets
    distinct, sizes = _firsts(sets), sets.bincount()
    near = components(_close_pairs(space, distinct), len(distinct))
    loose = _chains(near) | _classes(near, labels[distinct])
    joined = torch.where(loose, torch.arange(len(near)), _firsts(near)[near])
    repeated = (sizes > 1).nonzero()[:, 0]
    copied = joined.bincount(minlength=len(joined)) > 1
    copied[repeated] |= ~_coincide(values, distinct[repeated])
    copied[joined[sets[space.empty]]] = False
    if learnt:
        copied &= joined[sets].bincount(minlength=len(joined)) <= NEIGHBOURS
    groups = numbered(joined.masked_fill(~copied[joined], -1)[sets])
    return Survey(space, distinct, groups, distinct[joined][sets])


def components(pairs: Tensor, size: int) -> Tensor:
    """``[size]`` numbers that are equal for the rows which ``[2, n]`` pairs connect."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs.numpy())), shape=(size, size))
    return numbered(torch.from_numpy(connected_components(links, directed=False)[1]))


def numbered(groups: Tensor) -> Tensor:
    """The same groups from 0, in order of appearance. -1 stays."""
    import pandas as pd

    codes = torch.from_numpy(pd.factorize(groups[groups >= 0].numpy())[0]).long()
    return torch.full((len(groups),), -1).masked_scatter_(groups >= 0, codes)


def _firsts(sets: Tensor) -> Tensor:
    return torch.from_numpy(np.unique(sets.numpy(), return_index=True)[1])


def _close_pairs(space: Space, distinct: Tensor) -> Tensor:
    """``[2, n]`` places in ``distinct``."""
    size, points = len(distinct), space.points[distinct]
    if size < _FEWEST_ROWS:
        return torch.empty(2, 0, dtype=torch.long)
    search, count, every = searcher(points), min(NEIGHBOURS, size // 4), torch.arange(size)

    sample = every[sample_of(size, _SAMPLE)]
    others = search(sample, count)
    around = (points[others] - points[sample, None]).norm(dim=2)
    # In m dimensions, twice as many neighbours lie 2^(1/m) times as far, and each nearer one lies
    # within t of the last one's distance with probability t^m.
    growth = float((around[:, -1] / around[:, count // 2 - 1]).nan_to_num(2).log2().mean())

    def ratio_at(chance: Tensor) -> Tensor:
        return (chance / count).pow(max(growth, 0)).clamp(max=_WIDEST)

    ratio = ratio_at(torch.tensor(_SELDOM))
    usual = space.distances(distinct[sample], distinct[others[:, -1:]]).median()
    # Only a row with one close neighbour on the leading axes is worth a search for them all.
    reach = 1.25 * ratio * around[:, -1].median()
    closest = search(every, 1)[:, 0]
    rows = every[points[closest].sub_(points).norm(dim=1) <= reach]
    rows = rows[
        space.distances(distinct[rows], distinct[closest[rows, None]])[:, 0] < ratio * usual
    ]
    rows = torch.cat([rows, closest[rows]]).unique()

    others = search(rows, count)
    distances = space.distances(distinct[rows], distinct[others])
    scale = torch.zeros(size).index_put_((rows,), distances[:, -1].clamp(max=usual))
    ratios = distances / scale[others].minimum(scale[rows, None])
    # Benjamini and Hochberg's rule: the more rows have twins, the more false ones can be borne.
    chances = _FALSE_SHARE * (torch.arange(1, len(rows) + 1) - _LUCKY) / size
    limits = ratio_at(chances.clamp(_NEVER, _SELDOM))
    met = limits[ratios.nan_to_num(torch.inf).amin(1).sort().values < limits]
    close = ratios < (met[-1] if len(met) else 0)
    return torch.stack([rows[:, None].expand_as(others)[close], others[close]])


def _chains(near: Tensor) -> Tensor:
    return (near.bincount() > NEIGHBOURS)[near]


def _classes(near: Tensor, labels: Tensor) -> Tensor:
    """The rows of each group that holds over a third of a class, which is a tight cluster."""
    classes, known = max(int(labels.max()) + 1, 1), labels >= 0
    pairs, counts = (near * classes + labels)[known].unique(return_counts=True)
    large = (counts > 2) & (3 * counts > class_sizes(labels, classes)[pairs % classes])
    return torch.isin(near, pairs[large] // classes)


def _coincide(values: Any, rows: Tensor) -> Tensor:
    """Whether each row is so common that it would repeat if the columns were independent."""
    size = values.shape[0]
    if isinstance(values, Tensor):
        logs, sample = torch.zeros(len(rows)), values[sample_of(size, 2048)].float()
        columns = np.sort(sample.nan_to_num(torch.inf).T.contiguous().numpy())
        for part in row_chunks(len(rows), len(columns)):
            cells = values[rows[part]].float().nan_to_num(torch.inf).T.contiguous()
            left, right = (
                torch.searchsorted(torch.from_numpy(columns), cells, side=side)
                for side in ("left", "right")
            )
            # A value that the sample holds once or twice may be this row's alone.
            shares = torch.where(right - left > 2, (right - left) / len(sample), 1 / size)
            logs[part] = shares.log().sum(0)
    else:
        filled = np.bincount(values.indices, minlength=values.shape[1]).clip(min=1) / size
        logs = torch.from_numpy((values[rows.numpy()] != 0) @ np.log(filled))
    return logs > -2 * math.log(size)
