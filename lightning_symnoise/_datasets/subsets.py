"""Seeing through datasets that only choose among another's rows."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, Subset


class Selection(Dataset[Any]):
    """Like a Subset, but other code won't look past it and read the labels that it replaces."""

    dataset: Any
    indices: Any


def is_selection(dataset: Any) -> bool:
    return isinstance(dataset, Subset | Selection) and len(dataset) == len(dataset.indices)  # type: ignore[arg-type]


def chosen(selection: Any) -> Tensor:
    """Each row's index in the dataset one level down."""
    indices = torch.as_tensor(selection.indices, dtype=torch.long, device="cpu")
    return indices % max(len(selection.dataset), 1)


def resolve(dataset: Any) -> tuple[Any, Tensor]:
    """The dataset under any Subsets and `Relabelled`s, and each row's index in it."""
    ids = torch.arange(len(dataset))
    while is_selection(dataset):
        dataset, ids = dataset.dataset, chosen(dataset)[ids]
    return dataset, ids
