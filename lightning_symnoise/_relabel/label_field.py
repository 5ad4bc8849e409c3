"""Where a sample keeps its label, and how that label stands for a class."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from lightning_symnoise._datasets import LABEL_NAMES, chosen, is_graph, is_selection, is_unlabelled

NO_CLASS = -2


@dataclass(frozen=True)
class LabelField:
    """``key`` leads to a sample's label. With ``classes``, labels are names and not numbers."""

    key: Any
    classes: dict[str, int] | None = None

    def number(self, label: Any) -> int:
        """-1 if unlabelled, and `NO_CLASS` for what cannot be a label."""
        value = plain(label)
        if self.classes is not None and (name := str(value)) in self.classes:
            return self.classes[name]
        if is_unlabelled(value) or (isinstance(value, int) and value < 0):
            return -1
        if self.classes is not None:
            return self.classes.get(name.strip(), NO_CLASS)
        return int(value) if isinstance(value, int) and value < 2**62 else NO_CLASS

    def numbers(self, column: Any) -> np.ndarray:
        values = column.tolist() if isinstance(column, Tensor | np.ndarray) else column
        return np.fromiter(map(self.number, values), np.int64, len(values))

    def names(self) -> dict[int, str]:
        return {number: name for name, number in (self.classes or {}).items()}


def plain(label: Any) -> Any:
    """A label as one Python value. A one-hot vector gives its class."""
    if isinstance(label, Tensor | np.ndarray | np.generic):
        label = label.reshape(-1).tolist() if label.squeeze().ndim <= 1 else NotImplemented
    if isinstance(label, list):
        if len(label) == 1:
            label = label[0]
        elif all(isinstance(one, Real) for one in label) and label.count(0) == len(label) - 1:
            label = label.index(1) if 1 in label else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def like(old: Any, value: int | str) -> Any:
    """``value`` with the type and shape of the label ``old``."""
    if isinstance(old, str | None) or (isinstance(value, str) and not _is_number(value)):
        return np.array(value).reshape(old.shape) if isinstance(old, np.ndarray) else value
    number = value == "True" if value in ("True", "False") else int(value)
    if isinstance(old, list):
        return like(np.array(old), value).tolist()
    if not isinstance(old, Tensor | np.ndarray):
        return type(old)(number) if isinstance(old, Real | np.generic) else value  # type: ignore[call-arg]
    new = torch.zeros_like(old) if isinstance(old, Tensor) else np.zeros_like(old)
    flat = new.reshape(-1)
    if len(flat) == 1:
        flat[0] = number
    else:
        flat[number] = 1
    return new


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal() or name in ("True", "False")


def has_fields(sample: Any) -> bool:
    return isinstance(sample, Mapping) or is_graph(sample)


def keys(sample: Any) -> list[Any]:
    """The fields that could hold the label, the likeliest first."""
    if has_fields(sample):
        return sorted(sample.keys(), key=lambda key: str(key).lower() not in LABEL_NAMES)
    if not isinstance(sample, tuple | list):
        raise TypeError(
            "Relabelled needs samples that are tuples, lists or dicts with a label, but one is a "
            f"{type(sample).__name__}."
        )
    named = dict(enumerate(getattr(sample, "_fields", ())))
    return sorted(range(len(sample)), key=lambda k: (named.get(k) not in LABEL_NAMES, k == 0))


def replaced(sample: Any, key: Any, value: Any) -> Any:
    """A shallow copy with one field set: a dataset may hand out the very object that it keeps."""
    if isinstance(sample, tuple):
        values = [*sample[:key], value, *sample[key + 1 :]]
        return sample._make(values) if hasattr(sample, "_make") else tuple(values)
    mutable = isinstance(sample, list | MutableMapping) or is_graph(sample)
    new = copy.copy(sample) if mutable else dict(sample)
    new[key] = value
    return new


def label_columns(dataset: Any, key: Any) -> Iterator[Sequence[Any]]:
    """What may be all the labels, had without loading an input. The caller must make sure."""
    if isinstance(dataset, Subset) and is_selection(dataset):
        yield from (
            taken(column, chosen(dataset)) for column in label_columns(dataset.dataset, key)
        )
        return
    if isinstance(dataset, TensorDataset) and key in range(len(dataset.tensors)):
        yield dataset.tensors[key]
    if isinstance(dataset, list | tuple):
        yield [sample[key] for sample in dataset]
    if hasattr(dataset, "with_format") and key in dataset.column_names:  # Hugging Face
        yield dataset.with_format(None)[key][:]
    for name in ("targets", "labels"):
        column = getattr(dataset, name, None)
        if isinstance(column, list | tuple | Tensor | np.ndarray) and len(column) == len(dataset):
            yield column  # type: ignore[misc]


def taken(column: Any, rows: Any) -> Any:
    """A copy of some rows, as a tensor, an array or a list."""
    if isinstance(column, Tensor | np.ndarray):
        return column[np.asarray(rows)]
    return [column[row] for row in rows.tolist()]
