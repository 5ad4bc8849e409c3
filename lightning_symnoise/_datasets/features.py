"""Arrays, embeddings and tables, turned into one well-scaled matrix."""

import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets import sparse
from lightning_symnoise._datasets.leaks import (
    Leak,
    joint_copy,
    joint_copy_among,
    leak_of_levels,
    telling_columns,
)
from lightning_symnoise._maths import inner_products, row_chunks

MOST_COLUMNS = 256
MOST_TARGETS = 100_000_000  # rows times tags or outputs, which an audit holds several times over
_SAMPLE = 10_000
_WIDEST, _WIDEST_SPARSE = 1_000_000, 20_000_000
_MOST_DENSIFIED = 250_000_000  # cells of a sparse DataFrame, which take 2 GB
MOST_LEVELS = 100
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index)$)|[a-z]I[dD]$|^Unnamed: ")
_ADVICE = "To have texts or paths of images embedded, pass that one column alone."


class Matrix(NamedTuple):
    """``[N, d]`` float32 values with NaN for an empty cell, and the columns that were left out.

    Attributes:
        values: A tensor or, of wide sparse features, a SciPy CSR matrix.
        ignored: Those that look like ids or free text.
        leaks: Those that repeat the labels, and so would vouch for every one of them.
        telling: Those that each give nearly every label, and were kept.
    """

    values: Any
    ignored: list[str]
    leaks: list[str]
    telling: list[str]


def as_matrix(features: Any, labels: Tensor) -> Matrix:
    """Tensors and arrays are flattened to one vector a row. Categories become indicators."""
    import pandas as pd

    columns = _checked_width(features)
    if columns > MOST_COLUMNS and (hasattr(features, "tocsr") or sparse.is_sparse_tensor(features)):
        return _from_sparse(sparse.as_csr(features), labels.numpy())
    table = (
        pd.DataFrame(features)
        if isinstance(features, pd.DataFrame | pd.Series)
        else _array(features)
    )
    if table.ndim == 0 or table.size == 0:
        raise ValueError(f"Expected features [N, d], but got shape {list(table.shape)}.")
    _check_rows(len(table), len(labels))
    _checked_width(table)
    if isinstance(table, np.ndarray):
        table = table.reshape(len(table), -1)
    read = (
        _from_array if isinstance(table, np.ndarray) and table.dtype.kind in "biuf" else _from_frame
    )
    matrix = read(table, labels.numpy())
    values = _single_precision(matrix.values)
    for chunk in row_chunks(*values.shape):
        if len(places := values[chunk].isinf().nonzero()):
            raise _infinite(chunk.start + int(places[0, 0]))
    return matrix._replace(values=values)


def scaled(values: Any) -> Tensor:
    """``[N, at most MOST_COLUMNS]`` with mean 0 and an overall deviation of 1.

    The result does not depend on any column's unit. It draws from torch's global stream.
    """
    if not isinstance(values, Tensor):
        return _standardised(sparse.components(values, MOST_COLUMNS))
    sample = values[torch.randperm(len(values))[:_SAMPLE]]
    centre = sample.nanmedian(0).values.nan_to_num()
    distances = (sample - centre).abs().nan_to_num()
    # Only cells off the median count, or a rarely lit pixel would outweigh all others.
    spread = distances.sum(0) / (distances > 0).sum(0)
    spread, gappy = 3 * spread.nan_to_num(nan=1.0), sample.isnan().any(0)

    def tamed(rows: Tensor) -> Tensor:
        cells = (rows - centre).div_(spread)
        np.arcsinh(cells.numpy(), out=cells.numpy())  # torch's is 40 times as slow
        cells.nan_to_num_()
        return torch.cat([cells, rows[:, gappy].isnan() / 3], 1)

    sample = tamed(sample)
    mean, axes = sample.mean(0), None
    if sample.shape[1] > MOST_COLUMNS:
        axes = torch.svd_lowrank(sample - mean, min(MOST_COLUMNS, len(sample)), niter=3)[2]
    result = torch.empty(len(values), sample.shape[1] if axes is None else axes.shape[1])
    for chunk in row_chunks(*values.shape):
        centred = tamed(values[chunk]) - mean
        result[chunk] = centred if axes is None else inner_products(centred, axes.T)
    return _standardised(result)


def _standardised(values: Tensor) -> Tensor:
    return values.div_(values.std().nan_to_num().clamp(min=1e-12))


def _checked_width(features: Any) -> int:
    columns = math.prod(getattr(features, "shape", ())[1:])
    if columns > (_WIDEST_SPARSE if hasattr(features, "tocsr") else _WIDEST):
        raise ValueError(
            f"The features have {columns:,} columns. An audit takes {_WIDEST:,} at most, or "
            f"{_WIDEST_SPARSE:,} in a SciPy sparse matrix. Select or embed them first."
        )
    # pandas gives a frame this attribute only if all its columns are sparse.
    if hasattr(features, "sparse") and columns > MOST_COLUMNS and features.size > _MOST_DENSIFIED:
        raise ValueError(
            f"A sparse DataFrame is read as a dense one, and this one has {features.size:,} cells. "
            "Pass frame.sparse.to_coo(), which stays sparse."
        )
    return columns


def _check_rows(rows: int, labels: int) -> None:
    if rows != labels:
        raise ValueError(f"There are {rows:,} rows of features for {labels:,} labels.")


def _infinite(row: int) -> ValueError:
    return ValueError(
        f"Row {row} of the features holds a value that is infinite or beyond 1e38. Use NaN for a "
        "missing one."
    )


def _from_sparse(matrix: Any, labels: np.ndarray) -> Matrix:
    _check_rows(matrix.shape[0], len(labels))
    if len(places := np.flatnonzero(np.abs(matrix.data) > np.finfo(np.float32).max)):
        raise _infinite(int(matrix.indptr.searchsorted(places[0], "right")) - 1)
    if not matrix.nnz:
        return Matrix(torch.zeros(len(labels), 1), [], [], [])
    columns, numbers = sparse.used_columns(matrix)
    # A copy of the labels is 0 in the rows of one class, or in none.
    zeros = (labels >= 0).sum() - np.diff(columns[labels >= 0].indptr)
    fitting = np.flatnonzero(np.isin(zeros, [0, *np.bincount(labels[labels >= 0])]))
    copies = [k for k in fitting if repeats_labels(columns[:, [k]].toarray()[:, 0], labels)]
    leaks, telling = _leaks(columns.tocsr(), labels, copies)
    kept = columns[:, np.delete(np.arange(len(numbers)), leaks)]
    names = (list(map(str, numbers[places])) for places in (leaks, telling))
    return Matrix(sparse.centred(kept).astype(np.float32), [], *names)


def _leaks(matrix: Any, labels: np.ndarray, copies: list[Any]) -> tuple[list[int], list[int]]:
    """The columns to leave out, unless none would be left, and those to warn of."""
    leaks = sorted({*copies, *joint_copy(matrix, labels)})
    if len(leaks) == matrix.shape[1]:
        return [], leaks
    return leaks, sorted(set(telling_columns(matrix, labels)) - set(leaks))


def _array(features: Any) -> np.ndarray:
    if isinstance(features, Tensor):
        tensor = features.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if hasattr(features, "toarray"):
        return features.astype(np.float32).toarray()
    if isinstance(features, np.ma.MaskedArray):
        return np.ma.filled(features.astype(np.float64), np.nan)
    try:
        return np.asarray(features)
    except ValueError as error:
        raise ValueError(
            f"Every row of the features must have the same shape ({error})."
        ) from error


def _single_precision(array: np.ndarray) -> Tensor:
    if array.dtype.itemsize <= 4:
        return torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
    # Large offsets, such as those of time stamps, would not survive float32.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of empty columns and of overflow
        usual = np.nanmedian(array[:: 1 + len(array) // 256], axis=0)
        offset = np.nan_to_num(usual, posinf=0, neginf=0)
        return torch.from_numpy(np.subtract(array, offset, out=np.empty(array.shape, np.float32)))


def _from_array(array: np.ndarray, labels: np.ndarray) -> Matrix:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)  # pandas takes no other order
    # A few rows of one class rule out most columns.
    alike = array[np.flatnonzero(labels == labels.max())[:256]]
    steady = np.flatnonzero((alike == alike[0]).all(0))
    copies = [place for place in steady if repeats_labels(array[:, place], labels)]
    leaks, telling = _leaks(array, labels, copies)
    kept = np.delete(array, leaks, 1) if leaks else array
    return Matrix(kept, [], list(map(str, leaks)), list(map(str, telling)))


def _from_frame(table: Any, labels: np.ndarray) -> Matrix:
    import pandas as pd

    parts, ignored, leaks, telling = [], [], [], []
    plain = {}  # by their places in parts, the columns that hold no vectors
    for name, column in pd.DataFrame(table).infer_objects().items():
        try:
            part = _cells(column)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The column {name!r} must hold real numbers, dates, categories or vectors of one "
                f"length ({error})."
            ) from error
        if part is None:
            ignored.append(str(name))
        elif _holds_vectors(column):
            parts.append(part)
        elif (leak := leak_of_levels(column, labels)) is Leak.COPY or repeats_labels(
            column, labels
        ):
            leaks.append(str(name))
        else:
            telling += [str(name)] * (leak is not None)
            plain[len(parts)] = column
            parts.append(part)
    joint = [list(plain)[k] for k in joint_copy_among(plain.values(), labels)]
    leaks += [str(plain[place].name) for place in joint]
    parts = [part for place, part in enumerate(parts) if place not in joint]
    if not parts:
        causes = [f"{ignored[:10]} look like ids or free text"] * bool(ignored)
        causes += [f"{leaks[:10]} repeat the labels"] * bool(leaks)
        raise ValueError(f"No column can be used: {', and '.join(causes)}. {_ADVICE}")
    telling = [name for name in telling if name not in leaks]
    return Matrix(np.concatenate(parts, axis=1), ignored, leaks, telling)


def _cells(column: Any) -> np.ndarray | None:
    """``[N, width]`` numbers for one column, or None for ids and free text."""
    import pandas as pd

    if _holds_vectors(column):
        known = column.notna().to_numpy()
        vectors = np.stack([_array(one).ravel() for one in column[known]])
        cells = np.full((len(column), vectors.shape[1]), np.nan)
        cells[known] = vectors
        return cells
    kind = pd.api.types.infer_dtype(column)
    if kind == "complex":
        raise TypeError("they are complex")
    if kind in ("date", "datetime"):
        column = pd.to_datetime(column, utc=True)
    if column.dtype.kind in "mM":
        return (column - column.min()).dt.total_seconds().to_numpy()[:, None]
    if not pd.api.types.is_numeric_dtype(column):
        codes, _ = pd.factorize(column)
        counts = np.bincount(codes[codes >= 0], minlength=1)
        # One stray "?" makes text of a whole column of measurements.
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        if (
            kind == "categorical"
            or 2 * numbers.nunique() <= len(counts)
            or column[numbers.isna()].nunique() > 3
        ):
            # Ids and free text: most of their values are seen once.
            if 2 * (counts == 1).sum() > counts.sum():
                return None
            return codes[:, None] == np.argsort(-counts, kind="stable")[:MOST_LEVELS]
        column = numbers
    return None if _numbers_rows(column) else column.to_numpy(np.float64, na_value=np.nan)[:, None]


def _holds_vectors(column: Any) -> bool:
    if column.dtype != object or not len(known := column.dropna()):
        return False
    return isinstance(known.iloc[0], list | tuple | np.ndarray | Tensor)


def _numbers_rows(column: Any) -> bool:
    """Whether it is an id. In a table sorted by label, one would give the labels away."""
    if column.dtype.kind not in "iu" or not column.is_unique:
        return False
    gapless = int(column.max()) - int(column.min()) == len(column) - 1
    return gapless or bool(_ID_NAME.search(str(column.name)))


def repeats_labels(column: Any, labels: np.ndarray) -> bool:
    """Whether each class has one value of its own, as a copy of the labels would."""
    import pandas as pd

    known = labels >= 0
    # Both are numbered in the order of first appearance.
    return bool(known.any()) and np.array_equal(
        pd.factorize(column[known])[0], pd.factorize(labels[known])[0]
    )
