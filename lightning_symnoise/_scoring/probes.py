"""Held-out predictions from features, by three models that need no gradient steps."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, inner_products, row_chunks, softmax_rows, usual_torch
from lightning_symnoise._scoring.duplicates import duplicate_sets
from lightning_symnoise._scoring.evidence import TOP_K, Predictions
from lightning_symnoise._scoring.neighbours import nearest

# These bound the time. The rows beyond them are predicted, but not learnt from.
_MOST_TRAINING_ROWS, _LANDMARKS = 20_000, 768
_LEAST_EIGENVALUE = 1e-3  # of the landmarks' kernel matrix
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
    x, y = torch.empty(len(rows), features.shape[1]), labels[rows]
    for chunk in row_chunks(*x.shape):
        x[chunk] = features.index_select(0, rows[chunk])
    sets = duplicate_sets(x)
    x -= x.mean(0)
    x /= torch.linalg.vector_norm(x, dim=1).square().mean().sqrt().clamp(min=1e-30)
    folds = None if folds is None else folds[rows]
    estimates = (
        _ridge(x, y, num_classes, sets, folds, _Map(lambda part: part)),
        _ridge(x, y, num_classes, sets, folds, _kernel_map(x[:_LANDMARKS])),
        _neighbours(x, y, num_classes, sets if folds is None else folds),
    )
    return [_listed(chunks, rows, len(labels), num_classes) for chunks in estimates]


_Chunks = Iterator[tuple[Tensor, Tensor]]  # of [n, K] estimated class shares, and their labels


def _listed(chunks: _Chunks, rows: Tensor, size: int, classes: int) -> Predictions:
    """Into one block: small results, kept between the large chunks, would fragment the heap."""
    shape, done = (size, min(TOP_K, classes)), 0
    found = Predictions(
        TopK(torch.full(shape, -1, dtype=torch.int32), torch.zeros(shape)), torch.zeros(size)
    )
    for shares, labels in chunks:
        top, own = Predictions.of(softmax_rows(shares.mul_(_LOGIT_SCALE)), labels)
        for column, part in zip((*found.top, found.own), (*top, own), strict=True):
            column.index_copy_(0, rows[done : done + len(labels)], part)
        done += len(labels)
    return found


class _Map(NamedTuple):
    """Features ``basis(x) @ whitening.T``. Predictions can skip that product, which is large."""

    basis: Callable[[Tensor], Tensor]
    whitening: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        width = x.shape[1] if self.whitening is None else len(self.whitening)
        z = torch.empty(len(x), width)
        for rows in row_chunks(len(x), _LANDMARKS // 2):
            part = self.basis(x[rows])
            z[rows] = part if self.whitening is None else inner_products(part, self.whitening)
        return z


def _kernel_map(landmarks: Tensor) -> _Map:
    """Nystroem's features for a Gaussian kernel as wide as the data."""
    doubled, norms = 2 * landmarks, landmarks.square().sum(1)

    def kernel(x: Tensor) -> Tensor:
        squares = torch.linalg.vector_norm(x, dim=1, keepdim=True).square_()
        return inner_products(x, doubled, -norms).sub_(squares).clamp_(max=0).exp_()

    matrix, identity = kernel(landmarks).double(), torch.eye(len(landmarks), dtype=torch.float64)
    # Where no eigenvalue is too small, Cholesky's factor gives the same features up to a rotation.
    if not torch.linalg.cholesky_ex(matrix - _LEAST_EIGENVALUE * identity).info:
        factor = torch.linalg.cholesky(matrix)
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
    else:
        values, vectors = torch.linalg.eigh(matrix)
        kept = values > _LEAST_EIGENVALUE
        whitening = (vectors[:, kept] / values[kept].sqrt()).T
    return _Map(kernel, whitening.float().contiguous())


def _gram(z: Tensor) -> Tensor:
    total = torch.zeros(z.shape[1], z.shape[1], dtype=torch.float64)
    for rows in row_chunks(len(z), z.shape[1] // 4):
        columns = z[rows].T.contiguous()
        total += inner_products(columns, columns)
    return total


def _ridge(
    x: Tensor, y: Tensor, classes: int, sets: Tensor, folds: Tensor | None, mapped: _Map
) -> _Chunks:
    """Regress one-hot labels on ``mapped(x)``, with the penalty that predicts them best."""
    from scipy.sparse import coo_array

    z, known = mapped(x[:_MOST_TRAINING_ROWS]), y[:_MOST_TRAINING_ROWS]
    centre, prior = z.mean(0), known.bincount(minlength=classes) / len(known)
    z -= centre
    members = [] if folds is None else [folds[: len(z)] == one for one in folds[: len(z)].unique()]
    grams = [_gram(z[rows]) for rows in members] or [_gram(z)]
    gram = sum(grams[1:], grams[0])
    values, axes = torch.linalg.eigh(gram)
    values, axes = values.clamp(min=0).float(), axes.T.float().contiguous()
    sums = z.new_zeros(classes, z.shape[1]).index_add_(0, known, z)
    along_axes = inner_products(sums, axes)

    counts = coo_array((np.ones(len(z), np.float32), (sets[: len(z)], known)), (len(z), classes))
    counts, places = counts.tocsr(), torch.arange(len(z))

    def left_out(rows: slice | Tensor) -> Callable[[Tensor], Tensor]:
        """Duplicates have one leverage, so leaving out all of them has a closed form too."""
        part = inner_products(z[rows], axes)
        squares, copies = part.square(), counts[sets[places[rows]].numpy()]
        cells, sizes = copies.tocoo(), torch.from_numpy(copies.sum(1))

        def with_penalty(penalty: Tensor) -> Tensor:
            shrunk = 1 / (values + penalty)
            leverage = squares @ shrunk + 1 / len(z)
            fitted = inner_products(part * shrunk, along_axes, prior)
            fitted.numpy()[cells.row, cells.col] -= leverage.numpy()[cells.row] * cells.data
            return fitted.div_((1 - leverage * sizes).clamp(min=1e-6)[:, None])

        return with_penalty

    chunks = list(row_chunks(len(z), max(classes, 128)))
    first = left_out(chunks[0])

    def error(penalty: Tensor) -> float:
        shares = first(penalty)
        return float(shares.square().sum() - 2 * shares.gather(1, known[chunks[0], None]).sum())

    # With fewer rows than columns most eigenvalues are 0, and would make every penalty too small.
    penalty = min(_PENALTIES * (values.sum() / min(z.shape)).clamp(min=1e-12), key=error)
    if folds is None:
        for rows in chunks:
            yield (left_out(rows) if rows.start else first)(penalty), known[rows]
    else:  # take each fold's rows back out of the normal equations
        penalised, by_fold = gram + penalty * torch.eye(len(gram)), []
        for out, own_gram in zip(members, grams, strict=True):
            others = sums.index_add(0, known[out], part := z[out], alpha=-1)
            others += prior.outer(part.sum(0))
            by_fold.append(torch.linalg.solve(penalised - own_gram, others.T.double()).float())
        for rows in chunks:
            shares = prior.repeat(len(known[rows]), 1)
            for out, weights in zip(members, by_fold, strict=True):
                shares[out[rows]] += z[rows][out[rows]] @ weights
            yield shares, known[rows]

    if len(x) == len(z):
        return
    weights = (along_axes / (values + penalty)) @ axes
    bias, rest, labels = prior - weights @ centre, x[len(z) :], y[len(z) :]
    weights = weights if mapped.whitening is None else weights @ mapped.whitening
    twins = torch.full((len(x),), -1).scatter_(0, sets[: len(z)], places)[sets[len(z) :]]
    for rows in row_chunks(len(rest), max(classes, _LANDMARKS // 2)):
        shares, twin = inner_products(mapped.basis(rest[rows]), weights, bias), twins[rows]
        if (twin >= 0).any():
            shares[twin >= 0] = left_out(twin[twin >= 0])(penalty)
        yield shares, labels[rows]


def _neighbours(x: Tensor, y: Tensor, classes: int, folds: Tensor) -> _Chunks:
    """The nearest rows vote, the nearer with more weight."""
    known = min(len(x), _MOST_TRAINING_ROWS)
    found = nearest(x, known, folds, min(_NEIGHBOURS, known - 1))
    weights = 1 / (torch.arange(found.shape[1]) + 3.0)
    for rows in row_chunks(len(x), max(classes, _NEIGHBOURS)):
        votes = weights * (found[rows] >= 0) / weights.sum()
        yield votes.new_zeros(len(votes), classes).scatter_add_(1, y[found[rows]], votes), y[rows]
