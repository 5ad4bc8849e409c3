"""The tensors of a batch, and checksums of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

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
