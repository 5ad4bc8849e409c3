"""The noise rate from high-order consensus (HOC; Zhu, Song and Liu, 2021).

Near neighbours share their true class, so their labels are independent readings of it, and the
frequencies of three such readings identify the transition matrix.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._maths.chunks import row_chunks
from lightning_symnoise._maths.classes import most_confident
from lightning_symnoise._maths.top_k import leading

MOST_CLASSES = 100  # for a table of K^3 frequencies
_ROWS, _ROWS_A_CLASS, _MOST_ROWS = 16_000, 40, 200_000
_COMPARISONS = 64_000_000
_CANDIDATES, _NEIGHBOURS = 12, 4
# A row this much nearer than the farthest candidate is a copy, whose label is no second reading.
_COPY = 0.15


class Estimate(NamedTuple):
    """The share of wrong labels, and the ``[K, K]`` chances of each label by true class."""

    rate: float
    transition: Tensor | None


def neighbour_labels(
    features: Tensor, labels: Tensor, predicted: Tensor, confidence: Tensor, share: float
) -> Tensor:
    """``[T, 3]`` the labels of some rows, each with those of two near neighbours.

    Near a boundary neighbours differ in their true class, which would count as noise. So only
    the most confident ``share`` of each ``predicted`` class is asked.
    """
    generator = torch.Generator().manual_seed(0)
    rows = _sample(features, labels, _ROWS, generator)
    if len(rows) < 3:
        return labels.new_empty(0, 3)
    points, kept = _distinct(features[rows].float(), labels[rows], generator)
    labels, predicted, confidence = (
        column[rows[kept]] for column in (labels, predicted, confidence)
    )
    anchors = most_confident(predicted, confidence, share).nonzero()[
        : _COMPARISONS // len(points), 0
    ]
    # A small class has few rows to offer as neighbours.
    count = min(max(len(labels) // (8 * len(labels.unique())), 2), _NEIGHBOURS)
    near = _nearest(points, anchors, count)
    first, second = torch.triu_indices(near.shape[1], near.shape[1], 1)
    triples = torch.stack(
        [anchors[:, None].expand(-1, len(first)), near[:, first], near[:, second]], 2
    ).flatten(0, 1)
    return labels[triples[(triples >= 0).all(1)]]


def is_informative(features: Tensor, labels: Tensor) -> bool:
    """Whether neighbours share their labels more often than chance would have it."""
    generator = torch.Generator().manual_seed(0)
    rows = _sample(features, labels, _ROWS // 4, generator)
    if len(rows) < 3:
        return False
    points, labels = features[rows].float(), labels[rows]
    points, kept = _distinct(points / points.std(0).clamp(min=1e-12), labels, generator)
    labels = labels[kept]
    anchors = torch.arange(min(len(kept), _ROWS // 8, _COMPARISONS // len(kept)))
    near = _nearest(points, anchors, _NEIGHBOURS)
    same = (labels[near] == labels[anchors, None])[near >= 0]
    sizes = labels.bincount().double()
    chance = float(sizes @ (sizes - 1)) / (len(labels) * (len(labels) - 1))
    if not len(same) or chance in (0, 1):
        return False
    # Cohen's kappa against three standard errors. Mutual neighbours count twice.
    kappa = (float(same.float().mean()) - chance) / (1 - chance)
    return kappa > 3 * (min(1, chance / (1 - chance)) / (len(same) / 2)) ** 0.5


def neighbour_agreement(triples: Tensor) -> float:
    """How often a row has its neighbour's label. Better features agree more."""
    return float((triples[:, :1] == triples[:, 1:]).float().mean()) if len(triples) else 0.0


def estimate(triples: Tensor, labels: Tensor, num_classes: int) -> Estimate:
    """Solve for the classes that occur. Any other keeps its label in the matrix."""
    if not len(triples):
        return Estimate(0.0, None)
    present = labels[labels >= 0].unique()
    count = len(present)
    if count > MOST_CLASSES:
        return Estimate(outvoted(triples), None)
    a, b, c = torch.searchsorted(present, triples.contiguous()).T
    table = ((a * count + b) * count + c).bincount(minlength=count**3).view(count, count, count)
    prior, matrix = solve(table / len(triples))
    rate = float(prior @ (1 - matrix.diagonal()))
    if num_classes > 10 * MOST_CLASSES:
        return Estimate(rate, None)
    transition = torch.eye(num_classes, dtype=torch.float32)
    transition[present[:, None], present] = matrix.float()
    return Estimate(rate, transition)


def solve(frequencies: Tensor) -> tuple[Tensor, Tensor]:
    """The prior and matrix for which ``frequencies[a, b, c] = sum_k prior_k T_ka T_kb T_kc``.

    The equations of the first and second order are sums of these. EM fits them by likelihood,
    which gives a rare class its due and needs no learning rate.
    """
    count = len(frequencies)
    table = frequencies.double()
    table = ((table + table.permute(1, 2, 0) + table.permute(2, 0, 1)) / 3).reshape(count, -1)
    prior = table.sum(1)
    matrix = 0.8 * torch.eye(count, dtype=torch.float64) + 0.2 * prior
    for _ in range(min(2000, 4 * 10**9 // count**4)):
        pairs = (matrix[:, :, None] * matrix[:, None]).flatten(1)
        joint = prior[:, None] * matrix
        ratios = table / (joint.T @ pairs).clamp(min=1e-100)
        # The trace on the diagonal keeps a class that no triple shows as it is.
        updated = joint * (pairs @ ratios.T) + 1e-12 * torch.eye(count) + 1e-30
        prior = updated.sum(1)
        matrix = updated / prior[:, None]
        if (updated - joint).abs().sum() < 1e-6:
            break
    return prior, matrix


def outvoted(triples: Tensor) -> float:
    """How often a label differs from two that agree. Among many classes, two seldom err alike."""
    pairs = int((triples == triples.roll(1, 1)).sum())
    return 1 - (3 * int((triples == triples[:, :1]).all(1).sum()) + 1) / (pairs + 1)


def _sample(features: Tensor, labels: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """Labelled rows in random order: ``size`` of them, or more if classes would get too few."""
    rows = (labels >= 0).nonzero()[:, 0]
    size = min(max(size, _ROWS_A_CLASS * len(labels[rows].unique())), _MOST_ROWS)
    rows = rows[torch.randperm(len(rows), generator=generator)[:size]]
    return rows[features[rows].isfinite().all(1)]


def _distinct(points: Tensor, labels: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Centred and scaled points without their exact copies, and which rows those are."""
    if (varying := (points != points[0]).any(0)).any():
        points = points[:, varying]
    _, groups = points.unique(dim=0, return_inverse=True)
    places = torch.arange(len(points))
    kept = places.new_zeros(int(groups.max()) + 1).scatter_reduce(
        0, groups, places, "amin", include_self=False
    )
    points = points - points.mean(0)
    points /= points.abs().max().clamp(min=1e-30)
    # Angles suit learnt features, but say too little in a few dimensions.
    points = F.normalize(points) if points.shape[1] > 8 else points
    if len(kept) < min(len(points) / 2, 10 * len(labels.unique())) or len(kept) < 3:
        # So few values are categories rather than copies, and any of their rows are neighbours.
        jitter = 0.01 * torch.randn(len(points), 8, generator=generator, dtype=points.dtype)
        return torch.cat([points, jitter], 1), places
    kept = kept.sort().values
    return points[kept], kept


def _nearest(points: Tensor, anchors: Tensor, count: int) -> Tensor:
    """``[A, count]`` each anchor's nearest rows that are no copies of one another, or -1."""
    halves, found = points.square().sum(1) / 2, []
    for chunk in row_chunks(len(anchors), len(points)):
        own = anchors[chunk]
        closeness = torch.addmm(halves, points[own], points.T, beta=-1)
        closeness[torch.arange(len(own)), own] = torch.inf
        found.append(leading(closeness, min(_CANDIDATES + 1, len(points)))[1])
    near = torch.cat(found)
    copies = torch.empty_like(near, dtype=torch.bool)
    for chunk in row_chunks(len(near), near.shape[1] * points.shape[1]):
        around = points[near[chunk]] - points[near[chunk, :1]]
        gaps = torch.cdist(around, around)
        copies[chunk] = (gaps < _COPY * gaps[:, :1, -1:]).tril(-1).any(2)
    order = copies.int().argsort(dim=1, stable=True)[:, 1 : count + 1]
    return near.masked_fill(copies, -1).gather(1, order)
