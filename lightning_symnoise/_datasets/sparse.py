"""Wide sparse features, such as TF-IDF, in memory that grows with their entries alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets.content import Reader
from lightning_symnoise._datasets.digests import Digests, digests
from lightning_symnoise._maths import row_chunks

_ITERATIONS, _AXES_AT_ONCE = 4, 32


def is_sparse_tensor(features: Any) -> bool:
    return isinstance(features, Tensor) and features.layout != torch.strided


def as_csr(features: Any) -> Any:
    """A float64 copy of a SciPy matrix or a sparse tensor, with one vector a row."""
    from scipy import sparse

    if isinstance(features, Tensor):
        entries = features.detach().cpu().to_sparse_coo().coalesce()
        (rows, *rest), values = entries.indices().numpy(), entries.values().double().numpy()
        # A hybrid tensor's entries are blocks of neighbouring columns.
        block = int(np.prod(values.shape[1:]))
        starts = np.ravel_multi_index(rest, entries.shape[1 : len(rest) + 1]) if rest else 0 * rows
        places = rows.repeat(block), (block * starts[:, None] + np.arange(block)).ravel()
        shape = len(entries), entries.shape[1:].numel()
        features = sparse.coo_array((values.ravel(), places), shape)
    matrix = sparse.csr_array(features, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def tensor_reader(features: Tensor) -> Reader:
    """A sparse tensor's rows have the digests of dense ones, as a Dataset serves them."""
    matrix = as_csr(features).astype(np.float32)

    def read(rows: np.ndarray) -> Digests:
        chunks = row_chunks(len(rows), matrix.shape[1])
        keys, sums = zip(*(digests(matrix[rows[one]].toarray()) for one in chunks), strict=True)
        joined = {name: np.concatenate([one[name] for one in sums]) for name in sums[0]}
        return Digests(np.concatenate(keys), joined)

    return read


def used_columns(matrix: Any) -> tuple[Any, np.ndarray]:
    """Those that hold an entry, as a CSC matrix, and their numbers."""
    numbers, places = np.unique(matrix.indices, return_inverse=True)
    shape = matrix.shape[0], len(numbers)
    return type(matrix)((matrix.data, places, matrix.indptr), shape).tocsc(), numbers


def centred(columns: Any) -> Any:
    """Less each column's median, which is 0 unless half of the column is filled."""
    from scipy import sparse

    full = 2 * np.diff(columns.indptr) >= columns.shape[0]
    cells = torch.from_numpy(columns[:, full].toarray())
    cells -= cells.nanmedian(0).values.nan_to_num(0, 0, 0)
    return sparse.hstack([columns[:, ~full], sparse.csc_array(cells.numpy())], format="csr")


def components(matrix: Any, count: int) -> Tensor:
    """``[N, at most count]`` principal components of the tamed cells. Draws from torch.

    The libraries' randomised solvers either make the matrix dense to centre it, or don't centre.
    """
    cells = _tamed(matrix)
    rows = cells.shape[0]

    def gram_times(vectors: Tensor) -> Tensor:
        parts = (vectors - vectors.mean(0)).split(_AXES_AT_ONCE, 1)
        product = torch.from_numpy(np.hstack([cells @ (cells.T @ one.numpy()) for one in parts]))
        return product.sub_(product.mean(0))

    basis = product = gram_times(torch.randn(rows, min(count, rows)))
    for _ in range(_ITERATIONS):
        basis = torch.linalg.qr(product).Q
        product = gram_times(basis)
    variances, axes = torch.linalg.eigh((basis.T @ product).double())
    floor = 1e-6 * float(variances[-1]) + 1e-30  # below it lies rounding alone
    return product @ (axes / variances.clamp(min=floor).sqrt()).flip(1).float()


def _tamed(matrix: Any) -> Any:
    """As for dense features: each column in its own unit, and an indicator for its gaps."""
    from scipy import sparse

    cells, gaps = matrix.copy(), matrix.copy()
    gaps.data = np.isnan(gaps.data) / np.float32(3)
    np.nan_to_num(cells.data, copy=False)
    for part in (cells, gaps):
        part.eliminate_zeros()
    sums, counts = np.bincount(cells.indices, np.abs(cells.data)), np.bincount(cells.indices)
    cells.data = np.arcsinh(cells.data / (3 * sums / counts.clip(min=1))[cells.indices])
    return sparse.hstack([cells, used_columns(gaps)[0].tocsr()], format="csr", dtype=np.float32)
