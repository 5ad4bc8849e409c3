"""Neural persistence by gudhi's general algorithm, as the reference."""

import numpy as np
import pytest


def intervals(weight, scale):
    """The 0-dimensional diagram with vertices at 0 and edges at 1 - |w| / scale."""
    magnitudes = np.abs(weight.detach().double().numpy()) / scale
    rows, columns = magnitudes.shape
    tree = pytest.importorskip("gudhi").SimplexTree()  # Linux aarch64 has no wheel
    tree.insert_batch(np.arange(rows + columns)[None], np.zeros(rows + columns))
    ends = np.indices(magnitudes.shape).reshape(2, -1) + np.array([[0], [rows]])
    tree.insert_batch(ends, 1 - magnitudes.ravel())
    tree.compute_persistence(min_persistence=-1)
    return tree.persistence_intervals_in_dimension(0)


def reference(weights):
    scale = max(weight.abs().max().item() for weight in weights)
    lives = [intervals(weight, scale)[:, 1].clip(max=1) for weight in weights]
    return [float(np.sqrt((life**2).sum() / (len(life) - 1))) for life in lives]
