"""A dataset in memory that serves a whole batch with one indexing operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate


@dataclass(eq=False)
class Rows(Dataset[tuple[Tensor, Tensor]]):
    """Pairs of ``stored * scale + shift`` and a label. Bytes stay bytes until they are drawn."""

    stored: Tensor
    labels: Tensor
    classes: list[str]
    scale: Tensor | float = 1.0
    shift: Tensor | float = 0.0

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int | slice) -> tuple[Tensor, Tensor]:
        return self._scaled(self.stored[index]), self.labels[index]

    def __getitems__(self, indices: Sequence[int]) -> "_Batch":
        rows = torch.as_tensor(indices)
        return _Batch(self._scaled(self.stored.index_select(0, rows)), self.labels[rows])

    def _scaled(self, stored: Tensor) -> Tensor:
        return stored.to(torch.float32, copy=True).mul_(self.scale).add_(self.shift)


@dataclass
class _Batch:
    """Stacked already, yet readable as a list of samples by a loader that a user builds."""

    inputs: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.inputs[index], self.labels[index]


def collate(samples: Any) -> list[Tensor]:
    if isinstance(samples, _Batch):
        return [samples.inputs, samples.labels]
    return default_collate(samples)


@dataclass
class Splits:
    """What a reader found. ``true_labels`` belong to the rows of ``train``."""

    train: Rows
    test: Rows | None = None
    true_labels: Tensor | None = None
