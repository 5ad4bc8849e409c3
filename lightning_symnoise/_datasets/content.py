"""What is known of the inputs of a dataset's rows, by which they can be found again."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets.digests import Digests, digests

Reader = Callable[[np.ndarray], Digests]

REFERENCE_ROWS = 64
_CHUNK = 2048
_MOST_SECONDS, _MOST_ROWS = 2.0, 1_000_000


@dataclass(eq=False)
class Content:
    """Filled in as rows are read.

    Attributes:
        keys: ``[N]`` as in `Digests`; 0 for a row that has not been read.
        rows, checksums: The positions of the reference rows, rising, and their checksums.
        read: From positions to their digests, while the data is at hand. It is not stored.
    """

    keys: np.ndarray
    rows: np.ndarray
    checksums: dict[str, np.ndarray] = field(default_factory=dict)
    read: Reader | None = None

    @staticmethod
    def of(read: Reader, size: int, rows: np.ndarray) -> "Content | None":
        """Read the reference rows. None if they hold nothing that has a digest."""
        keys, checksums = read(rows)
        if not keys.any():
            return None
        content = Content(np.zeros(size, np.int64), rows, checksums, read)
        content.keys[rows] = keys
        return content

    def keys_at(self, rows: np.ndarray) -> np.ndarray:
        missing = rows[self.keys[rows] == 0]
        if self.read is not None:
            for start in range(0, len(missing), _CHUNK):
                chunk = missing[start : start + _CHUNK]
                self.keys[chunk] = self.read(chunk).keys
        return self.keys[rows]

    def checksums_at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """NaN where one is unknown."""
        if self.read is not None and len(rows) and not np.isin(rows, self.rows).all():
            return self.read(rows).checksums
        places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
        known = self.rows[places] == rows
        return {k: np.where(known, one[places], np.nan) for k, one in self.checksums.items()}

    def read_all(self) -> None:
        self.keys_at(np.arange(len(self.keys)))

    def read_all_if_quick(self) -> None:
        """Other rows are read when a decision needs them, so this never costs a run much."""
        size, start, done = len(self.keys), time.monotonic(), 0
        while done < size <= _MOST_ROWS:
            stop = min(size, done + min(max(2 * done, 32), _CHUNK))
            self.keys_at(np.arange(done, stop))
            done, spent = stop, time.monotonic() - start
            if spent > _MOST_SECONDS / 4 and spent / done * size > _MOST_SECONDS:
                return

    def state(self) -> dict[str, Any]:
        """Tensors and plain types only. Unless all keys are known, only those that are."""
        known = slice(None) if self.keys.all() else self.keys.nonzero()[0]
        return {
            "keys": torch.tensor(self.keys[known]),
            "known": None if isinstance(known, slice) else torch.tensor(known),
            "size": len(self.keys),
            "rows": self.rows.tolist(),
            "checksums": {name: one.tolist() for name, one in self.checksums.items()},
        }

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Content":
        keys, known = np.zeros(state["size"], np.int64), state.get("known")
        keys[slice(None) if known is None else known.cpu().numpy()] = state["keys"].cpu().numpy()
        checksums = {name: np.array(one, np.float64) for name, one in state["checksums"].items()}
        return Content(keys, np.array(state["rows"], np.int64), checksums)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "read": None}


def content_of(read: Reader, ids: Tensor | list[str], labels: Tensor) -> Content | None:
    """Of all rows, for data that may change or be freed after this call."""
    content = Content.of(read, len(ids), reference_rows(ids, labels))
    if content is None:
        return None
    content.read_all()
    return replace(content, read=None)


def reader_of(features: Any) -> Reader:
    """For whatever ``audit`` takes."""
    if hasattr(features, "iloc"):
        return lambda rows: digests(features.iloc[rows])
    if hasattr(features, "tocsr"):
        features = features.tocsr()
    elif not isinstance(features, Tensor):
        features = np.asarray(features)
    elif features.layout != torch.strided:
        features = features.to_dense()
    return lambda rows: digests(features[rows])


def reference_rows(ids: Tensor | list[str], labels: Tensor | None = None) -> np.ndarray:
    """The rows whose ids hash lowest, so that most are chosen again when a dataset has grown.

    With ``labels``, also some from outside the largest class, which may be nearly all the data.
    """
    import pandas as pd

    named = ids.numpy() if isinstance(ids, Tensor) else np.array(list(map(ascii, ids)), object)
    hashes = pd.util.hash_array(named, categorize=False)
    rows = lowest(hashes, REFERENCE_ROWS)
    if labels is not None and (labelled := labels >= 0).any():
        rare = (labelled & (labels != labels[labelled].bincount().argmax())).nonzero()[:, 0].numpy()
        rows = np.append(rows, rare[lowest(hashes[rare], REFERENCE_ROWS // 4)])
    return np.unique(rows)


def lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the lowest values, in no order. Of equal ones, the first count."""
    if len(values) <= count:
        return np.arange(len(values))
    return (values <= np.partition(values, count - 1)[count - 1]).nonzero()[0][:count]
