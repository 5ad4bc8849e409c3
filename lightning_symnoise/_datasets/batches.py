"""The tensors of a batch, and checksums of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

LABEL_NAMES = {"label", "labels", "target", "targets", "y"}

Path = tuple[Any, ...]


def tensors(batch: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """Every dense tensor in a batch, with the keys that lead to it."""
    if isinstance(batch, Tensor):
        if batch.layout == torch.strided and not batch.is_nested:
            yield path, batch
    elif isinstance(batch, Mapping):
        for key, value in batch.items():
            yield from tensors(value, (*path, key))
    elif isinstance(batch, list | tuple):
        for key, value in enumerate(batch):
            yield from tensors(value, (*path, key))
    elif is_dataclass(batch):
        for field in fields(batch):
            yield from tensors(getattr(batch, field.name), (*path, field.name))
    elif is_graph(batch):
        yield from tensors(batch.to_dict(), path)


def is_graph(item: Any) -> bool:
    """Whether it is PyTorch Geometric's ``Data`` or the like, which is read as a dict is."""
    return hasattr(type(item), "node_stores") and hasattr(item, "to_dict")


def row_sums(batch: Any, rows: int) -> Tensor:
    """``[rows, fields]`` checksums of a batch. A field of one number a row sums to that number."""
    sums = [torch.empty(rows, 0)]
    for _, tensor in tensors(batch):
        if tensor.ndim and len(tensor) == rows and tensor.numel() and not tensor.is_complex():
            flat = tensor.detach().reshape(rows, -1)
            flat = flat[:, :: max(1, flat.shape[1] // 4096)].cpu().float().nan_to_num(-1)
            # Uneven weights tell apart rows that were standardised to the same sum.
            weights = torch.linspace(1, 2, flat.shape[1], dtype=torch.float32)
            sums.append((flat * weights).sum(1, keepdim=True))
    return torch.cat(sums, 1).float()


def follow(batch: Any, path: Path) -> Any:
    for key in path:
        batch = getattr(batch, key) if _has_attributes(batch) else batch[key]
    return batch


def _has_attributes(batch: Any) -> bool:
    return is_dataclass(batch) and not isinstance(batch, Mapping | list | tuple)


def is_label_name(key: Any) -> bool:
    return str(key).lower() in LABEL_NAMES


def label_paths(batch: Any, rows: int, num_classes: int | None = None) -> list[Path]:
    """Where the labels may be: under a usual name, or in a tensor of one class for each row."""
    found = [(path, tensor) for path, tensor in tensors(batch) if path and path != (0,)]
    named = [path for path, _ in found if is_label_name(path[-1])]
    if named or len(found) == 1:
        return named or [found[0][0]]
    columns = [(path, tensor.float()) for path, tensor in found if tensor.numel() == rows]
    return [
        path
        for path, column in columns
        if (column.nan_to_num().frac() == 0).all()
        and (num_classes is None or not (column >= num_classes).any())
    ]
