"""Features in a form whose distances mean something, and a narrow copy of it to search in."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks, sample_of

_SAMPLE, _AXES, _SKETCH, _WIDE = 2048, 64, 512, 32


class Space:
    """Each column is centred and in its own unit, and a logarithm draws in its tails.

    Attributes:
        values: ``[N, d]`` as given, or a sketch of a SciPy matrix.
        points: ``[N, at most 64]`` the rows on their leading principal axes.
        squares: ``[N]`` their squared lengths on all axes.
        empty: ``[N]`` the rows without any value, such as an empty text or a damaged image.
    """

    def __init__(self, values: Any) -> None:
        self.values = values = values if isinstance(values, Tensor) else _sketched(values)
        sample = values[sample_of(len(values), _SAMPLE)].float()
        self._centre = sample[:: 1 + len(sample) // 512].nanmedian(0).values.nan_to_num()
        self._spread, self._mean = _spread(sample - self._centre), torch.zeros(())
        self._mean = self._tamed(sample).mean(0)
        axes = _axes(self._tamed(sample)) if values.shape[1] > _AXES else None
        self.points = torch.empty(len(values), values.shape[1] if axes is None else axes.shape[1])
        self.squares = torch.empty(len(values))
        for rows in row_chunks(*values.shape):
            cells = self.cells(rows)
            self.points[rows] = cells if axes is None else cells @ axes
            self.squares[rows] = cells.norm(dim=1).square_()
        self.empty = values[:, :1].isnan().any(1)
        self.empty[self.empty.clone()] = values[self.empty].isnan().all(1)

    def cells(self, rows: Tensor | slice) -> Tensor:
        return self._tamed(self.values[rows].float())

    def distances(self, rows: Tensor, others: Tensor) -> Tensor:
        """``[n, k]`` on all axes, from each of n rows to its k others."""
        found = torch.empty(others.shape)
        for part in row_chunks(len(rows), others.shape[1] * self.values.shape[1]):
            found[part] = (self.cells(others[part]) - self.cells(rows[part, None])).norm(dim=2)
        return found

    def _tamed(self, values: Tensor) -> Tensor:
        units = (values - self._centre).div_(self._spread).nan_to_num_()
        return units.abs().add_(1).log_().copysign_(units).sub_(self._mean)


def _spread(centred: Tensor) -> Tensor:
    distances = centred.abs().nan_to_num_()
    counts = (distances > 0).sum(0)
    spread = 3 * distances.sum(0) / counts
    if len(spread) >= _WIDE:
        # A blank pixel's only spread may be the faint noise of a copy, which must stay faint.
        spread = torch.where(2 * counts < len(centred), spread.fmax(spread.nanmedian()), spread)
    return spread.nan_to_num(1.0)


def _axes(sample: Tensor) -> Tensor:
    """By subspace iteration: `torch.svd_lowrank` would draw from the user's random stream."""
    axes = torch.randn(sample.shape[1], _AXES, generator=torch.Generator().manual_seed(0))
    for _ in range(3):
        axes = torch.linalg.qr(sample.T @ (sample @ axes)).Q
    return axes


def _sketched(matrix: Any) -> Tensor:
    """A count sketch, in rows of length 1 so that a long text is no outlier."""
    from scipy.sparse import csr_array

    rng, columns = np.random.default_rng(0), matrix.shape[1]
    places, signs = rng.integers(_SKETCH, size=columns), rng.choice([-1, 1], columns)
    cells, used = np.nan_to_num(matrix.data), matrix.indices
    units = np.bincount(used, np.abs(cells)) / np.bincount(used).clip(min=1)
    tamed = np.arcsinh(cells / units[used].clip(min=1e-30)) * signs[used]
    entries = tamed.astype(np.float32), places[used], matrix.indptr
    sketch = torch.from_numpy(csr_array(entries, (matrix.shape[0], _SKETCH)).toarray())
    return sketch.div_(sketch.norm(dim=1, keepdim=True).clamp(min=1e-30))
