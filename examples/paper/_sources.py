"""The two datasets."""

from pathlib import Path

import torch
from _training import Trainings

from lightning_symnoise.data import NPZDataModule


def mnist(path: Path, cache: Path) -> Trainings:
    data = NPZDataModule(path)
    if len(data.classes) > 10:
        raise ValueError(f"The network has 10 outputs, but {path} has {len(data.classes)} classes.")
    return Trainings(data.train_set[:], data.test_dataloader().dataset[:], cache)


def two_blobs(rows: int, cache: Path) -> Trainings:
    """Two classes in the plane: unit Gaussians whose centres lie 6 apart."""
    labels = torch.arange(2 * rows) % 2
    inputs = torch.randn(2 * rows, 2, generator=torch.Generator().manual_seed(0))
    inputs[:, 0] += 6 * labels - 3
    return Trainings((inputs[:rows], labels[:rows]), (inputs[rows:], labels[rows:]), cache)
