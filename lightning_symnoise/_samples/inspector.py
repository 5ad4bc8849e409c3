"""Read single rows of a user's dataset in their least processed form, leaving no trace."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, TensorDataset

from lightning_symnoise._capture import preserve_rng
from lightning_symnoise._datasets import chosen, digests, is_label_name, is_selection
from lightning_symnoise._samples.items import content
from lightning_symnoise._samples.thumbnails import IMAGE_SUFFIXES

_TEXTS = {"text", "texts", "sentences", "documents", "docs"}
_IMAGES = {"data", "images", "imgs", "x"}
_FEATURES = {"features", "inputs", "embeddings", "xs"}
_TRIED = 16


class DatasetInspector:
    """One dataset, and through it those that it is made of."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._parts: dict[int, DatasetInspector] = {}
        self._assigned: dict[int, dict[str, Any]] = {}

    def sample(self, row: int) -> Any:
        if below := self._below(row):
            return below[0].sample(below[1])
        if is_hugging_face(self._dataset):
            return content(self._plain[row])
        stored = {name: column[row] for name, column in self._columns.items()}
        # Of several paths, one may be a mask's or another view's.
        if len(paths := set(filter(None, map(_image_path, stored.values())))) == 1:
            (path,) = paths
            if os.path.isfile(path):
                return {"image": path, "path": path}
            return {"image": content(self.item(row)), "path": path}
        for name, value in stored.items():
            if _is_raw(name, value):
                return value
        if self._inner is not None:
            return self._inner.sample(row)
        return content(self.item(row), getattr(self._dataset, "tokenizer", None))

    def fields(self, row: int) -> Any:
        """All that is known of a row: what the dataset stores of it, and what it returns."""
        if below := self._below(row):
            return below[0].fields(below[1])
        if is_hugging_face(self._dataset):
            stored = self._plain[row]
        else:
            stored = {name: column[row] for name, column in self._columns.items()}
        inner = self._inner and self._inner.fields(row)
        return {"item": self.item(row), "stored": stored, "inner": inner}

    def inputs(self, rows: np.ndarray, load: bool) -> Any:
        """The rows without labels or transforms, for `digests`. None stands for an unknown one."""
        dataset = self._dataset
        if is_selection(dataset):
            return self._part(dataset.dataset).inputs(self._indices[rows], load)
        if type(dataset).__getitem__ is ConcatDataset.__getitem__:
            starts = np.array([0, *dataset.cumulative_sizes])
            found: dict[int, Any] = {}
            for number, part in enumerate(dataset.datasets):
                if len(own := rows[(starts[number] <= rows) & (rows < starts[number + 1])]):
                    found.update(
                        zip(own, self._part(part).inputs(own - starts[number], load), strict=True)
                    )
            return [found[row] for row in rows]
        if type(dataset).__getitem__ is TensorDataset.__getitem__:
            return max(dataset.tensors, key=lambda one: one.ndim > 1)[torch.from_numpy(rows)]
        if is_hugging_face(dataset):
            return [content(one) for one in self._plain.__getitems__(rows.tolist())]
        if type(dataset) in (list, tuple):
            return [_input(dataset[row]) for row in rows.tolist()]
        if (stored := self._stored(rows)) is not None:
            return stored
        if self._inner is not None:
            return self._inner.inputs(rows, load)
        return self._loaded(rows.tolist()) if load and self._repeats else [None] * len(rows)

    def ids(self, rows: Iterable[int], name: str) -> list[Any]:
        values = (self.field(row, name) for row in rows)
        return [value.item() if isinstance(value, Tensor) else value for value in values]

    def field(self, row: int, name: str) -> Any:
        """A row's value in a column, an attribute or a dict's field. "path" finds an image's."""
        if below := self._below(row):
            return below[0].field(below[1], name)
        if is_hugging_face(self._dataset):
            return self._plain[name][row]
        if name in self._columns:
            return self._columns[name][row]
        if name == "path":
            for column in self._columns.values():
                if path := _image_path(column[row]):
                    return path
        if self._inner is not None:
            return self._inner.field(row, name)
        item = self.item(row)
        if not isinstance(item, Mapping) or name not in item:
            known = [*self._columns, *(item if isinstance(item, Mapping) else ())]
            raise ValueError(f"The dataset has no {name!r}; it has {known}")
        return item[name]

    def _below(self, row: int) -> "tuple[DatasetInspector, int] | None":
        dataset = self._dataset
        if is_selection(dataset):
            part, row = dataset.dataset, int(dataset.indices[row]) % len(dataset.dataset)
        elif type(dataset).__getitem__ is ConcatDataset.__getitem__:
            number = bisect_right(dataset.cumulative_sizes, row)
            part, row = dataset.datasets[number], row - [0, *dataset.cumulative_sizes][number]
        else:
            return None
        return self._part(part), row

    def _part(self, part: Any) -> "DatasetInspector":
        return self._parts.setdefault(id(part), DatasetInspector(part))

    @cached_property
    def _indices(self) -> np.ndarray:
        return chosen(self._dataset).numpy()

    def _stored(self, rows: np.ndarray) -> Any:
        """From the attribute that holds the inputs, if one plainly does."""
        columns = {k: one for k, one in self._columns.items() if not is_label_name(k)}
        for column in columns.values():
            if (path := _image_path(column[0])) and os.path.isfile(path):
                return [Path(_image_path(column[row]) or "") for row in rows.tolist()]
        for name, column in columns.items():
            numbers = name.lower() in _IMAGES | _FEATURES and getattr(column, "ndim", 1) > 1
            if numbers or _is_raw(name, column[0]):
                return column[rows] if numbers else [column[row] for row in rows.tolist()]
        return None

    def _loaded(self, rows: list[int]) -> list[Any]:
        with self._reading(self._assigned) as copy:
            return [_input(copy[row]) for row in rows]

    @cached_property
    def _repeats(self) -> bool:
        """Whether a row is the same each time that it is loaded."""
        rows = np.linspace(0, len(self._dataset) - 1, _TRIED).astype(int).tolist()
        keys = digests(self._loaded(rows * 2)).keys
        return bool((keys[:_TRIED] == keys[_TRIED:]).all())

    @cached_property
    def _plain(self) -> Any:
        """A Hugging Face dataset without its format and transform. The two share their data."""
        with preserve_rng():
            return self._dataset.with_format(None)

    @cached_property
    def _aligned(self) -> dict[str, Any]:
        """The attributes that have an entry for each row, in the rows' order.

        A dataset may permute what it stores, and a wrong image is worse than a processed one.
        So a few rows are loaded to see that each is read from its own place.
        """
        size = len(self._dataset)
        found = {
            name: value
            for name, value in getattr(self._dataset, "__dict__", {}).items()
            if (_is_column(value) or _is_dataset(value)) and len(value) == size
        }
        if not found:
            return {}
        for row in {0, size // 3, size // 2, size - 1}:
            asked: list[Any] = []
            try:
                with self._reading({}) as copy:
                    if copy is not self._dataset:
                        vars(copy).update({k: _Spy(vars(copy)[k], asked) for k in found})
                        copy[row]
            except Exception:  # such as a corrupt file, which comes after the look-up
                pass
            if not asked or not all(_is_row(key, row) for key in asked):
                return {}
        return found

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in self._aligned.items() if _is_column(value)}

    @cached_property
    def _inner(self) -> "DatasetInspector | None":
        """The dataset that this one only transforms."""
        inner = [value for value in self._aligned.values() if _is_dataset(value)]
        return DatasetInspector(inner[0]) if len(inner) == 1 else None

    def item(self, row: int) -> Any:
        """As a loader would get it."""
        with self._reading(self._assigned) as copy:
            return copy[row]

    @contextmanager
    def _reading(self, assigned: dict[int, dict[str, Any]]) -> Iterator[Any]:
        """A shallow copy takes what a read assigns, such as a file that must not cross a fork.

        That is kept in ``assigned`` for the next read, so that a file is opened once.
        """
        pairs: list[tuple[Any, Any]] = []
        top = _shallow_copy(self._dataset, pairs)
        starts = [dict(vars(copy)) for _, copy in pairs]
        for original, copy in pairs:
            vars(copy).update(assigned.get(id(original), {}))
        try:
            with preserve_rng(self._dataset), torch.no_grad():
                yield top
        finally:
            for (original, copy), start in zip(pairs, starts, strict=True):
                changed = (k for k, v in vars(copy).items() if k not in start or start[k] is not v)
                assigned[id(original)] = {name: vars(copy)[name] for name in changed}


class _Spy:
    """Stands in for an attribute, and notes which entries are asked for."""

    def __init__(self, values: Any, asked: list[Any]) -> None:
        self._values, self._asked = values, asked

    def __getitem__(self, key: Any) -> Any:
        self._asked.append(key)
        return self._values[key]

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._values, name)


def _shallow_copy(dataset: Any, pairs: list[tuple[Any, Any]], depth: int = 4) -> Any:
    """Of the datasets within it too. ``copy.copy`` would run the user's own pickling code."""
    kind: Any = type(dataset)
    base: Any = next(one for one in kind.__mro__ if one in (list, tuple, dict, deque, object))
    if not depth or kind is base:
        return dataset
    if hasattr(kind, "__del__"):  # which would close the files that the two share
        kind = type(kind.__name__, (kind,), {"__del__": lambda _: None})
    try:
        copy = base.__new__(kind, *[tuple.__iter__(dataset)] if base is tuple else ())
    except TypeError:  # a type of an extension, such as an array
        return dataset
    if base in (list, dict, deque):
        base.__init__(copy, dict.items(dataset) if base is dict else base.__iter__(dataset))

    def copied(value: Any) -> Any:
        if isinstance(value, MethodType) and value.__self__ is dataset:
            return MethodType(value.__func__, copy)
        return _shallow_copy(value, pairs, depth - 1) if isinstance(value, Dataset) else value

    for slot in (one for part in kind.__mro__ if part is not base for one in vars(part).values()):
        if isinstance(slot, MemberDescriptorType):
            with suppress(AttributeError):  # it is not set
                slot.__set__(copy, copied(slot.__get__(dataset)))
    if hasattr(dataset, "__dict__"):
        pairs.append((dataset, copy))
        vars(copy).update({name: copied(value) for name, value in vars(dataset).items()})
    return copy


def _input(item: Any) -> Any:
    shown = content(item)
    return shown["image"] if isinstance(shown, Mapping) and "image" in shown else shown


def _is_row(key: Any, row: int) -> bool:
    key = key[0] if isinstance(key, tuple) else key
    return np.ndim(key) == 0 and bool(key == row)


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray | Tensor) and getattr(value, "ndim", 1) > 0


def is_hugging_face(value: Any) -> bool:
    """A whole dataset, and not one of its columns."""
    return type(value).__module__ == "datasets.arrow_dataset" and hasattr(value, "with_format")


def _is_dataset(value: Any) -> bool:
    return (isinstance(value, Dataset) or is_hugging_face(value)) and hasattr(value, "__len__")


def _image_path(entry: Any) -> str | None:
    """From a path, or from a path and its label."""
    path = entry[0] if isinstance(entry, tuple | list) and entry else entry
    if not isinstance(path, str | os.PathLike):
        return None
    return str(path) if str(path).lower().endswith(IMAGE_SUFFIXES) else None


def _is_raw(name: str, value: Any) -> bool:
    if name.lower() in _TEXTS:
        return isinstance(value, str)
    pixels = isinstance(value, Tensor | np.ndarray) and value.ndim >= 2
    return name.lower() in _IMAGES and (
        isinstance(value, Image.Image) or (pixels and str(value.dtype).endswith("uint8"))
    )
