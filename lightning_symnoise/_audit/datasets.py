"""A user's Dataset, taken apart into the inputs and labels that an audit reads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from lightning_symnoise._datasets import (
    are_codes,
    class_names,
    is_free_text,
    is_label_name,
    resolve,
)
from lightning_symnoise._relabel import label_columns
from lightning_symnoise._samples import DatasetInspector, as_image, is_hugging_face

_TRIED = 16
_MOST_NAMES = 1_000_000


def is_dataset(features: Any) -> bool:
    if isinstance(features, DataLoader | IterableDataset) or (
        isinstance(features, Mapping) and any(map(is_hugging_face, features.values()))
    ):
        raise TypeError(
            "audit takes a dataset whose rows are read by index, not a "
            f"{type(features).__name__}. Pass a loader's dataset, or one split of several."
        )
    return isinstance(features, Dataset) or is_hugging_face(features)


class DatasetRows:
    """Rows are read before any transform, where the dataset stores them so.

    Attributes:
        unused: The fields that `inputs` has left out in favour of texts.
    """

    def __init__(self, dataset: Any) -> None:
        if not len(dataset):
            raise ValueError("The dataset has no rows.")
        self.inspector, self._dataset = DatasetInspector(dataset), dataset
        self._tried = np.unique(np.linspace(0, len(dataset) - 1, _TRIED).astype(int)).tolist()
        self.unused: list[str] = []

    def names(self) -> list[str] | None:
        return class_names(resolve(self._dataset)[0], _MOST_NAMES)

    def labels(self) -> list[Any]:
        first = self.inspector.item(0)
        fields = first if isinstance(first, Mapping) else getattr(first, "_fields", ())
        key: Any = next(filter(is_label_name, fields), None)
        if isinstance(first, tuple | list) and (key is not None or len(first) == 2):
            key = 1 if key is None else list(fields).index(key)
        if key is None:
            raise ValueError(
                "Pass labels=, since the samples are neither pairs of an input and a label, nor "
                'have a field such as "label".'
            )
        served = {row: _plain(self.inspector.item(row)[key]) for row in self._tried}
        # Stored labels spare loading the inputs, unless a transform turns them into others.
        for column in label_columns(self._dataset, key):
            if all(_plain(column[row]) == label for row, label in served.items()):
                return list(map(_plain, column))
        return [_plain(self.inspector.item(row)[key]) for row in range(len(self._dataset))]

    def inputs(self) -> Any:
        """Images, which are loaded when they are read, or else texts, a table or an array."""
        import pandas as pd

        first = self.inspector.sample(0)
        fields = first if isinstance(first, Mapping) else {None: first}
        for key in sorted(fields, key=lambda key: key != "image"):
            if _is_image(fields[key]):
                return _Images(self.inspector, key, len(self._dataset))
        samples = list(map(self.inspector.sample, range(len(self._dataset))))
        if not isinstance(first, Mapping | str):
            return samples if isinstance(first, list) else [np.asarray(one) for one in samples]
        table = pd.DataFrame(samples).map(_plain)
        texts = [name for name in table if _are_words(table[name].iloc[self._tried])]
        if table.shape[1] > 1:  # a category is no text, and may be the label spelt out
            texts = [name for name in texts if _is_free(table[name].dropna().tolist())]
        if not texts:
            return table
        self.unused = [str(name) for name in table if name not in texts and _describes(table[name])]
        joined = ["\n".join(filter(None, cells)) for cells in table[texts].fillna("").to_numpy()]
        if not any(letter.isalpha() for row in self._tried for letter in joined[row]):
            raise ValueError("The dataset holds tokens, and not their texts. Pass the texts.")
        return joined


class _Images(Sequence[Any]):
    def __init__(self, inspector: DatasetInspector, key: Any, size: int) -> None:
        self._inspector, self._key, self._rows = inspector, key, range(size)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        """What is no image stands as a file that does not exist, which an encoder skips."""
        try:
            sample = self._inspector.sample(self._rows[row])
        except OSError:
            sample = None
        cell = (
            sample[self._key] if isinstance(sample, Mapping) and self._key is not None else sample
        )
        return as_image(cell) or Path(cell if isinstance(cell, str) else f"row {row}")


def _is_image(value: Any) -> bool:
    """Other matrices, such as spectrograms and time series, count as numbers."""
    if isinstance(value, Tensor | np.ndarray):
        channels = value.ndim == 3 and bool({1, 3} & {value.shape[0], value.shape[2]})
        if not channels and not str(value.dtype).endswith("uint8"):
            return False
    return isinstance(value, Image.Image) or as_image(value) is not None


def _are_words(cells: Any) -> bool:
    """Words, and not ids."""
    known = cells.dropna().tolist()
    texts = all(isinstance(one, str) for one in known)
    return texts and not are_codes(known) and any(" " in one or not one.isascii() for one in known)


def _is_free(texts: list[str]) -> bool:
    return is_free_text(Counter(filter(None, texts)), texts)


def _describes(column: Any) -> bool:
    """Whether it could be a feature, as numbers and categories can and ids cannot."""
    return bool(column.astype(str).duplicated().any() or column.dtype.kind == "f")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value
