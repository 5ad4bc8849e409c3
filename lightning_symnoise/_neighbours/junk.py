"""Which outliers belong to no class."""

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes, row_chunks, usual_torch
from lightning_symnoise._neighbours.search import searcher
from lightning_symnoise._neighbours.space import Space

DOUBTFUL, JUNK = 1, 2  # never to be relabelled, and to be dropped. Files store these numbers.
_FAR, _GAP, _STRAYS = 4.0, 1.25, 0.1
_FEWEST, _NEIGHBOURS = 5, 12
_MOST_AGREEING, _SIGNIFICANT = 0.8, 0.01


@usual_torch()
def junk_marks(
    space: Space,
    outliers: Tensor,
    excess: Tensor,
    labels: Tensor,
    suggested: Tensor,
    safe: Tensor,
    ordered: bool = False,
) -> Tensor:
    """``[N]`` `JUNK`, `DOUBTFUL` or 0.

    Args:
        safe: The rows that must stay as they are.
        ordered: Whether the classes are quantiles of a number.
    """
    from scipy.special import bdtrc

    marks = torch.zeros(len(labels), dtype=torch.int8)
    outliers, sizes = outliers & (labels >= 0), class_sizes(labels, int(labels.max()) + 1)
    if not outliers.any():
        return marks
    rare = 3 * sizes * (sizes > 0).sum() < sizes.sum()
    rows = outliers.nonzero()[:, 0]
    claimed = _consensus(space, rows, labels, sizes)[0]
    # The edge of a class is as safe to relabel as its middle, unless it is disputed more often.
    disputed = suggested != labels
    usual = float(disputed[labels >= 0].double().mean())
    odd = bdtrc(int(disputed[rows].sum()) - 1, len(rows), usual) < _SIGNIFICANT
    unclaimed = (claimed < 0) | (claimed != suggested[rows])
    marks[rows[unclaimed & ((excess[rows] >= _FAR) | bool(odd))]] = DOUBTFUL

    far = rows[excess[rows] >= _beyond_the_tail(excess)]
    if len(far) >= _FEWEST:
        claimed, agreeing = _consensus(space, far, labels, sizes)
        unrelated = (claimed < 0) & (agreeing <= _MOST_AGREEING) & ~_by_one_column(space, far)
        unrelated &= 2 * excess[far] > excess[far].median()  # not the tail's last strays
        inliers = labels.masked_fill(outliers, -1)
        unrelated &= ~_in_own_class(space, far, inliers, labels[far], ordered)
        # Among rows that mostly follow their labels, the others are no more than unlucky.
        if 2 * unrelated.sum() > len(far):
            marks[far[unrelated]] = JUNK
    return marks.masked_fill_(safe | rare[labels], 0)


def _beyond_the_tail(excess: Tensor) -> float:
    """The least excess with a gap below it. A heavy tail thins out with no gap."""
    tail = excess[excess >= _FAR / _GAP].sort().values
    places = torch.arange(len(tail))
    below = places - torch.searchsorted(tail, tail / _GAP)
    cuts = tail[(tail >= _FAR) & (below <= _STRAYS * (len(tail) - places))]
    return float(cuts[0]) if len(cuts) else torch.inf


def _consensus(space: Space, rows: Tensor, labels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Among each row and its nearest of these rows: a label that is too common for chance, or
    else -1, and the share of the commonest."""
    from scipy.special import bdtrc

    every, count = torch.arange(len(rows)), min(_NEIGHBOURS, len(rows))
    others = searcher(space.points[rows])(every, count - 1)
    around = labels[rows[torch.cat([every[:, None], others], 1)]]
    counts = (around[:, :, None] == around[:, None]).sum(2)
    shares = (sizes / sizes.sum()).double()[around]
    chances, places = torch.from_numpy(bdtrc(counts.numpy() - 1, count, shares.numpy())).min(1)
    significant = chances * (sizes > 0).sum() < _SIGNIFICANT
    return around[every, places].masked_fill(~significant, -1), counts.amax(1) / count


def _in_own_class(
    space: Space, rows: Tensor, usual: Tensor, given: Tensor, ordered: bool
) -> Tensor:
    """Whether the nearest centroid is that of a row's ``given`` label, unless luck explains it.

    Rows from another site or in another unit lie far out too, and may be too few for their
    neighbours to speak for them. ``usual`` has the labels of all rows but the outliers.
    """
    from scipy.special import bdtrc
    from scipy.stats import kendalltau

    sizes = (usual + 1).bincount()[1:]
    if not sizes.any():
        return torch.zeros_like(given, dtype=torch.bool)
    sums = torch.zeros(len(sizes) + 1, space.points.shape[1]).index_add_(0, usual + 1, space.points)
    present = sizes.nonzero()[:, 0]
    centroids = sums[1:][present] / sizes[present, None]
    nearest = present[torch.cdist(space.points[rows], centroids).argmin(1)]
    # Quantiles have no gap between them, so a near miss is evidence too.
    if ordered and kendalltau(nearest, given, alternative="greater").pvalue < _SIGNIFICANT:
        return torch.ones_like(given, dtype=torch.bool)
    right, luck = nearest == given, float(sizes[nearest].double().mean() / sizes.sum())
    hits, size = int(right.sum()), len(rows)
    return right & bool(hits > _MOST_AGREEING * size or bdtrc(hits - 1, size, luck) < _SIGNIFICANT)


def _by_one_column(space: Space, rows: Tensor) -> Tensor:
    """One wild cell, such as -999 for a missing value, leaves the rest of a row sound."""
    chunks = row_chunks(len(rows), space.values.shape[1])
    largest = torch.cat([space.cells(rows[part]).square().amax(1) for part in chunks])
    return 2 * largest > space.squares[rows]
