"""Digests and checksums of inputs, which are the same whatever holds them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

_MOST_COLUMNS = 12


class Digests(NamedTuple):
    """What some rows hold.

    Attributes:
        keys: ``[R]`` 64 bits of each row's SHA-256, or 0 for a row that could not be read.
        checksums: ``[R]`` numbers under a name for what they were taken of, such as a column.
            Unlike keys, they keep their order among the rows when the inputs are scaled.
    """

    keys: np.ndarray
    checksums: dict[str, np.ndarray]


def digests(inputs: Any) -> Digests:
    """Of an array, a sparse matrix, a DataFrame or a list of samples."""
    import pandas as pd
    from scipy import sparse

    if isinstance(inputs, pd.DataFrame | pd.Series):
        return _of_frame(pd.DataFrame(inputs))
    if isinstance(inputs, Tensor) and inputs.layout != torch.strided:
        inputs = inputs.to_dense()
    if sparse.issparse(inputs):
        return _of_sparse(sparse.csr_array(inputs, dtype=np.float32, copy=True))
    if not _is_numeric(inputs):
        return _of_samples(inputs)
    rows = _floats(inputs).reshape(len(inputs), -1)
    weights = np.linspace(1, 2, rows.shape[1], dtype=np.float32)
    sums = np.einsum("ij,j", rows, weights)
    if len(odd := (~np.isfinite(sums)).nonzero()[0]):
        rows[odd] = np.where(np.isnan(rows[odd]), np.nan, rows[odd])  # NaN has many spellings
        sums[odd] = np.nan_to_num(rows[odd], posinf=0, neginf=0) @ weights
    return Digests(_keys(rows), {f"{rows.shape[1]} numbers": sums})


def of_files(sha256: Iterable[str]) -> Digests:
    """What `digests` gives for the paths of files whose digests are at hand."""
    keys = np.frombuffer(b"".join(bytes.fromhex(one[:16]) for one in sha256), "<i8").copy()
    return Digests(keys, {"file": keys.astype(np.float64)})


def _of_frame(frame: Any) -> Digests:
    """Whether 1 is text, an integer or a float depends on the other rows, so it doesn't count."""
    import pandas as pd

    if all(dtype.kind in "biuf" for dtype in frame.dtypes):
        whole = digests(frame.to_numpy(np.float32, na_value=np.nan))
        columns = [
            column.to_numpy(np.float64, na_value=0)
            for _, column in frame.iloc[:, :_MOST_COLUMNS].items()
        ]
    else:
        columns, cells = [], []
        for _, column in frame.items():
            texts = column.astype(object).where(column.notna(), "").map(str)
            numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
            keys = _keys(
                (text.strip() if number != number else f"{number + 0:.15g}").encode(
                    errors="backslashreplace"
                )
                for text, number in zip(texts.tolist(), numbers.tolist(), strict=True)
            )
            cells.append(keys)
            columns.append(np.where(np.isfinite(numbers), numbers, keys))
        whole = Digests(_keys(np.stack(cells, 1)), {})
    named = zip(frame.columns[:_MOST_COLUMNS], columns, strict=False)
    return Digests(whole.keys, whole.checksums | {f"column {k}": one for k, one in named})


def _of_sparse(matrix: Any) -> Digests:
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = np.stack([matrix.indices, matrix.data], 1).astype("<f8")
    sums = matrix @ np.linspace(1, 2, matrix.shape[1])
    name = f"{matrix.shape[1]} sparse numbers"
    return Digests(_keys(np.split(entries, matrix.indptr[1:-1])), {name: sums})


def _of_samples(samples: Any) -> Digests:
    keys = np.zeros(len(samples), np.int64)
    checksums: dict[str, np.ndarray] = {}
    for row, sample in enumerate(samples):
        keys[row], sums = _of_sample(sample)
        for name, value in sums.items():
            if name not in checksums and len(checksums) < _MOST_COLUMNS:
                checksums[name] = np.full(len(samples), np.nan)
            if name in checksums:
                checksums[name][row] = value
    return Digests(keys, checksums)


def _of_sample(sample: Any) -> tuple[int, dict[str, float]]:
    if isinstance(sample, Image.Image | Number | np.generic | list | tuple):
        try:
            sample = _as_array(sample)
        except OSError:  # a damaged image, of which only the header had been read
            return 0, {}
    if _is_numeric(sample):
        keys, sums = digests(sample[None])
        return keys[0], {name: one[0] for name, one in sums.items()}
    if isinstance(sample, os.PathLike):
        return _of_bytes("file", Path(sample).read_bytes())
    if isinstance(sample, str):
        return _of_bytes("text", sample.encode(errors="backslashreplace"))
    if isinstance(sample, Mapping | list | tuple):
        items = sample.items() if isinstance(sample, Mapping) else enumerate(sample)
        parts = {str(name): _of_sample(value) for name, value in items}
        known = np.array([key for _, (key, _) in sorted(parts.items()) if key], "<i8")
        columns = {f"column {name}": one for name in parts for one in parts[name][1].values()}
        return (_keys([known])[0] if len(known) else 0), columns
    return 0, {}


def _as_array(sample: Any) -> Any:
    """Numbers as an array, and anything else as it is."""
    plain = not isinstance(sample, list | tuple) or all(isinstance(one, Number) for one in sample)
    return np.asarray(sample) if plain and not isinstance(sample, str) else sample


def _of_bytes(kind: str, content: bytes) -> tuple[int, dict[str, float]]:
    key = _keys([content])[0]
    return key, {kind: float(key)}


def _is_numeric(values: Any) -> bool:
    if isinstance(values, Tensor):
        return values.layout == torch.strided and not values.is_complex()
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def _floats(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu().float().numpy()
    with np.errstate(over="ignore"):
        return np.add(values, np.float32(0), dtype="<f4", order="C")  # a copy, with 0 for -0


def _keys(contents: Iterable[Any]) -> np.ndarray:
    joined = b"".join([hashlib.sha256(one).digest()[:8] for one in contents])
    return np.frombuffer(joined, "<i8").copy()
