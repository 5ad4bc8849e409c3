"""Arrays, embeddings and tables, turned into one well-scaled matrix."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.functional._vote import row_chunks

MOST_COLUMNS = 256
_SAMPLE = 10_000
_MOST_LEVELS = 100


class Matrix(NamedTuple):
    """``[N, d]`` float32 values with NaN for an empty cell, and the columns that were left out."""

    values: Tensor
    ignored: list[str]


def as_matrix(features: Any) -> Matrix:
    """Tensors and arrays are flattened to one vector a row. Categories become indicators."""
    import pandas as pd

    ignored: list[str] = []
    if isinstance(features, pd.DataFrame | pd.Series):
        features, ignored = _from_frame(pd.DataFrame(features))
    elif hasattr(features, "toarray"):
        features = features.astype(np.float32).toarray()
    if not isinstance(features, Tensor):
        try:
            array = np.asarray(features)
            # Large offsets, such as those of time stamps, would not survive float32.
            if array.dtype.itemsize > 4 and array.size:
                array = array.astype(np.float64, copy=False)
                array = array - np.nan_to_num(array[0], posinf=0, neginf=0)
            features = torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"features must be numbers of one shape for every row ({error}). Pass a table "
                "with categories as a pandas DataFrame, and embed texts or images first."
            ) from error
    if features.ndim == 0 or features.numel() == 0:
        raise ValueError(f"Expected features [N, d], but got shape {list(features.shape)}.")
    values = features.detach().cpu().reshape(len(features), -1).float()
    for chunk in row_chunks(*values.shape):
        if len(places := values[chunk].isinf().nonzero()):
            raise ValueError(
                f"Row {chunk.start + int(places[0, 0])} of the features holds an infinite value. "
                "Use NaN for a missing one."
            )
    return Matrix(values, ignored)


def scaled(values: Tensor) -> Tensor:
    """``[N, at most MOST_COLUMNS]`` with mean 0 and an overall deviation of 1.

    The result does not depend on any column's unit. It draws from torch's global stream.
    """
    sample = values[torch.randperm(len(values))[:_SAMPLE]]
    centre = sample.nanmedian(0).values.nan_to_num()
    distances = (sample - centre).abs().nan_to_num()
    # Only cells off the median count, or a rarely lit pixel would outweigh all others.
    spread = distances.sum(0) / (distances > 0).sum(0)
    spread, gappy = 3 * spread.nan_to_num(nan=1.0), sample.isnan().any(0)

    def tamed(rows: Tensor) -> Tensor:
        cells = ((rows - centre) / spread).asinh_().nan_to_num_()
        return torch.cat([cells, rows[:, gappy].isnan() / 3], 1)

    sample = tamed(sample)
    mean, axes = sample.mean(0), None
    if sample.shape[1] > MOST_COLUMNS:
        axes = torch.svd_lowrank(sample - mean, min(MOST_COLUMNS, len(sample)), niter=3)[2]
    result = torch.empty(len(values), sample.shape[1] if axes is None else axes.shape[1])
    for chunk in row_chunks(*values.shape):
        centred = tamed(values[chunk]) - mean
        result[chunk] = centred if axes is None else centred @ axes
    return result.div_(result.std().nan_to_num().clamp(min=1e-12))


def _from_frame(frame: Any) -> tuple[np.ndarray, list[str]]:
    import pandas as pd

    parts, ignored = [], []
    for name, column in frame.infer_objects().items():
        if column.dtype.kind in "mM":
            parts.append((column - column.min()).dt.total_seconds().to_numpy()[:, None])
        elif pd.api.types.is_numeric_dtype(column):
            parts.append(column.to_numpy(np.float64, na_value=np.nan)[:, None])
        elif isinstance(column.iloc[0], list | np.ndarray):
            parts.append(np.stack(column.tolist()).reshape(len(column), -1))
        else:
            codes, _ = pd.factorize(column)
            counts = np.bincount(codes[codes >= 0], minlength=1)
            # Ids and free text: most of their values are seen once.
            if 2 * (counts == 1).sum() > counts.sum():
                ignored.append(str(name))
            else:
                parts.append(codes[:, None] == np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    if not parts:
        raise ValueError(
            f"No column holds numbers or categories; {ignored} look like ids or free text. "
            "Embed texts or images first, or use the command `symnoise audit`, which does."
        )
    return np.concatenate(parts, axis=1), ignored
