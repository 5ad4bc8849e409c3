"""Which classes are taken for which, in expected numbers of rows."""

import torch
from torch import Tensor

from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import judged, settled

_ROWS_AT_ONCE = 250_000
_MOST_DENSE = 25_000  # classes, which take 2.5 GB


def class_counts(report: BaseReport) -> tuple[Tensor, Tensor]:
    """For each given label, its number of rows and how many of them should be wrong."""
    rows, size = judged(report), report.num_classes
    labels = report.labels[rows]
    wrong = torch.zeros(size, dtype=torch.float64).index_add(0, labels, report.score[rows].double())
    return labels.bincount(minlength=size), wrong


def class_noise_rates(report: BaseReport) -> Tensor:
    rows, wrong = class_counts(report)
    return (wrong / rows.clamp(min=1)).float()


def transition(report: BaseReport) -> Tensor:
    """Worked out on its entries alone, and returned sparse where K by K numbers would not fit."""
    size = report.num_classes
    rows, wrong = class_counts(report)
    codes, counts = confusion_counts(report)
    true, given = codes // size, codes % size
    checked, answers = settled(report)
    nowhere = checked[(answers < 0) & judged(report)[checked]]
    placeable = (wrong - report.labels[nowhere].bincount(minlength=size)).clamp(min=0)
    # Wrong labels without a likely class are shared out like the others with that label or,
    # if there are none, by the sizes of the classes.
    lost = (placeable > 0).index_fill(0, given, False)
    more = torch.cartesian_prod(rows.nonzero()[:, 0], lost.nonzero()[:, 0])
    true, given = torch.cat([true, more[:, 0]]), torch.cat([given, more[:, 1]])
    counts = torch.cat([counts, rows[more[:, 0]]]).double() * (true != given)

    def sums(classes: Tensor, values: Tensor) -> Tensor:
        return torch.zeros_like(wrong).index_add(0, classes, values)

    counts *= (placeable / sums(given, counts).clamp(min=1e-30))[given]
    right = rows - wrong
    right += right + sums(true, counts) == 0
    every = torch.arange(size)
    true, given, counts = map(torch.cat, ([true, every], [given, every], [counts, right]))
    shares = (counts / sums(true, counts)[true]).float()
    places = torch.stack([true, given])
    matrix = torch.sparse_coo_tensor(places, shares, (size, size), check_invariants=True)
    return matrix.to_dense() if size <= _MOST_DENSE else matrix.coalesce()


def confused_pairs(report: BaseReport, limit: int) -> list[tuple[int, int, float]]:
    """The commonest mistakes as (given, true, expected rows), in memory bounded by the rows."""
    codes, counts = confusion_counts(report)
    top = counts.argsort(descending=True, stable=True)[:limit]
    return [
        (code % report.num_classes, code // report.num_classes, count)
        for code, count in zip(codes[top].tolist(), counts[top].tolist(), strict=True)
    ]


def confusion_counts(report: BaseReport) -> tuple[Tensor, Tensor]:
    """Codes ``true * K + given``, and the expected number of rows with each."""
    size, suspect = report.num_classes, judged(report) & (report.score > 0)
    checked, answers = settled(report)
    named = suspect[checked] & (answers >= 0)
    answered = answers[named] * size + report.labels[checked[named]]
    parts = [(answered, torch.ones(len(answered)).float())]
    for rows in suspect.index_fill(0, checked, False).nonzero()[:, 0].split(_ROWS_AT_ONCE):
        labels, classes = report.labels[rows, None], report.top_classes[rows]
        weights = report.top_weights[rows] * ((classes != labels) & (classes >= 0))
        counts = weights / weights.sum(1, keepdim=True) * report.score[rows, None]
        real = counts > 0
        parts.append(((classes * size + labels)[real], counts[real]))
    codes, counts = (torch.cat(column) for column in zip(*parts, strict=True))
    if size * size <= len(codes):  # a table is far quicker than a sort
        sums = codes.bincount(counts.double())
        return sums.nonzero()[:, 0], sums[sums > 0]
    distinct, places = codes.unique(return_inverse=True)
    sums = torch.zeros(len(distinct), dtype=torch.float64).index_add(0, places, counts.double())
    return distinct, sums


def noisiest_classes(report: BaseReport, limit: int) -> list[tuple[int, float]]:
    """Given labels and their noise rates, the highest first."""
    rows, wrong = class_counts(report)
    # A class of a few rows reaches a high rate by chance, so large ones are chosen first.
    chosen = (wrong / (rows + 10)).argsort(descending=True, stable=True)[:limit].tolist()
    rates = [(k, float(wrong[k] / rows[k])) for k in chosen if wrong[k] >= 0.5]
    return sorted(rates, key=lambda pair: -pair[1])
