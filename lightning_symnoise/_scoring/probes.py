"""Held-out predictions from features, by three models that need no gradient steps."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, row_chunks, usual_torch
from lightning_symnoise._scoring.duplicates import duplicate_sets
from lightning_symnoise._scoring.evidence import Predictions

# These bound the time. The rows beyond them are predicted, but not learnt from.
_MOST_TRAINING_ROWS, _LANDMARKS, _MOST_DISTANCES = 20_000, 768, 300_000_000
_NEIGHBOURS = 20
_PENALTIES = torch.logspace(-3, 2, 8)  # as multiples of the features' mean eigenvalue
_LOGIT_SCALE = 8  # only stores the estimates as probabilities: the scorer fits their scale


@usual_torch()
def probe(
    features: Tensor, labels: Tensor, num_classes: int, folds: Tensor | None = None
) -> list[Predictions]:
    """Ridge regression, kernel ridge regression and nearest neighbours, for the labelled rows.

    Each row and its duplicates are left out of what predicts it or, with ``folds``, its whole fold.
    """
    rows = (labels >= 0).nonzero()[:, 0]
    if len(rows) < 3:
        return []
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    x, y = features[rows].float(), labels[rows]
    sets = duplicate_sets(x)
    x -= x.mean(0)
    x /= x.square().sum(1).mean().sqrt().clamp(min=1e-30)
    folds = None if folds is None else folds[rows]
    estimates = (
        _ridge(x, y, num_classes, sets, folds, lambda part: part),
        _ridge(x, y, num_classes, sets, folds, _kernel_map(x[:_LANDMARKS])),
        _neighbours(x, y, num_classes, sets if folds is None else folds),
    )
    return [_spread(_listed(chunks), rows, len(labels)) for chunks in estimates]


_Chunks = Iterator[tuple[Tensor, Tensor]]  # of [n, K] estimated class shares, and their labels


def _listed(chunks: _Chunks) -> Predictions:
    return Predictions.join(
        [Predictions.of((_LOGIT_SCALE * shares).softmax(1), labels) for shares, labels in chunks]
    )


def _spread(found: Predictions, rows: Tensor, size: int) -> Predictions:
    def column(values: Tensor, empty: int) -> Tensor:
        return values.new_full((size, *values.shape[1:]), empty).index_copy_(0, rows, values)

    return Predictions(TopK(*map(column, found.top, (-1, 0))), column(found.own, 0))


def _kernel_map(landmarks: Tensor) -> Callable[[Tensor], Tensor]:
    """Nystroem's features for a Gaussian kernel as wide as the data."""

    def kernel(x: Tensor) -> Tensor:
        return torch.cdist(x, landmarks).square_().neg_().exp_()

    values, vectors = torch.linalg.eigh(kernel(landmarks).double())
    whitening = (vectors / values.clamp(min=1e-3).sqrt())[:, values > 1e-3].float()
    return lambda x: kernel(x) @ whitening


def _ridge(
    x: Tensor,
    y: Tensor,
    classes: int,
    sets: Tensor,
    folds: Tensor | None,
    mapped: Callable[[Tensor], Tensor],
) -> _Chunks:
    """Regress one-hot labels on ``mapped(x)``, with the penalty that predicts them best."""
    from scipy.sparse import coo_array

    z, known = mapped(x[:_MOST_TRAINING_ROWS]), y[:_MOST_TRAINING_ROWS]
    centre, prior = z.mean(0), known.bincount(minlength=classes) / len(known)
    z = z - centre
    values, axes = torch.linalg.eigh((z.T @ z).double())
    values, axes = values.clamp(min=0).float(), axes.float()
    z = z @ axes
    sums = z.new_zeros(classes, z.shape[1]).index_add_(0, known, z)

    counts = coo_array((np.ones(len(z), np.float32), (sets[: len(z)], known)), (len(z), classes))
    counts, places = counts.tocsr(), torch.arange(len(z))

    def left_out(penalty: Tensor, rows: slice | Tensor) -> Tensor:
        """Duplicates have one leverage, so leaving out all of them has a closed form too."""
        shrunk, part = 1 / (values + penalty), z[rows]
        leverage = (part.square() @ shrunk + 1 / len(z))[:, None]
        own = leverage * torch.from_numpy(counts[sets[places[rows]].numpy()].toarray())
        fitted = torch.addmm(prior, part, (sums * shrunk).T)
        return (fitted - own) / (1 - own.sum(1, keepdim=True)).clamp(min=1e-6)

    def error(penalty: Tensor) -> float:
        shares = left_out(penalty, rows := next(row_chunks(len(z), max(classes, 128))))
        return float(shares.square().sum() - 2 * shares.gather(1, known[rows, None]).sum())

    # With fewer rows than columns most eigenvalues are 0, and would make every penalty too small.
    penalty = min(_PENALTIES * (values.sum() / min(z.shape)).clamp(min=1e-12), key=error)
    predict: Callable[[slice], Tensor] = partial(left_out, penalty)
    if folds is not None:
        predict = _by_fold(z, known, folds[: len(z)], values + penalty, sums, prior)
    weights = axes @ (sums / (values + penalty)).T
    for rows in row_chunks(len(z), classes):
        yield predict(rows), known[rows]
    rest, labels = x[len(z) :], y[len(z) :]
    twins = torch.full((len(x),), -1).scatter_(0, sets[: len(z)], places)[sets[len(z) :]]
    for rows in row_chunks(len(rest), max(classes, 128)):
        shares, twin = torch.addmm(prior, mapped(rest[rows]) - centre, weights), twins[rows]
        shares[twin >= 0] = left_out(penalty, twin[twin >= 0])
        yield shares, labels[rows]


def _by_fold(
    z: Tensor, y: Tensor, folds: Tensor, diagonal: Tensor, sums: Tensor, prior: Tensor
) -> Callable[[slice], Tensor]:
    """Take each fold's rows back out of the normal equations, which are ``diagonal`` for all."""
    weights = {}
    for fold in folds.unique().tolist():
        out = z[folds == fold]
        rest = sums.index_add(0, y[folds == fold], -out) + prior.outer(out.sum(0))
        weights[fold] = torch.linalg.solve(diagonal.diag() - out.T @ out, rest.T)

    def predict(rows: slice) -> Tensor:
        shares = prior.repeat(len(z[rows]), 1)
        for fold, weight in weights.items():
            shares[folds[rows] == fold] += z[rows][folds[rows] == fold] @ weight
        return shares

    return predict


def _neighbours(x: Tensor, y: Tensor, classes: int, folds: Tensor) -> _Chunks:
    """The nearest rows vote, the nearer with more weight."""
    known = x[: min(_MOST_DISTANCES // len(x), _MOST_TRAINING_ROWS)]
    count = min(_NEIGHBOURS, len(known) - 1)
    weights, half_norms = 1 / (torch.arange(count) + 3.0), known.square().sum(1) / 2
    for rows in row_chunks(len(x), max(len(known), classes) // 8):
        closeness = torch.addmm(-half_norms, x[rows], known.T)
        closeness.masked_fill_(folds[rows, None] == folds[: len(known)], -torch.inf)
        values, nearest = closeness.topk(count)
        votes = weights * values.isfinite() / weights.sum()
        yield votes.new_zeros(len(votes), classes).scatter_add_(1, y[nearest], votes), y[rows]
