"""A data module that adds noisy or clean samples at chosen epochs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Sampler, TensorDataset

from lightning_symnoise.functional import symmetric_noise


class Injection(NamedTuple):
    """``rows`` new samples join from ``epoch`` on, counted from 0. Noisy ones are all wrong."""

    epoch: int
    rows: int
    noisy: bool


class InjectionDataModule(LightningDataModule):
    """Starts with the first ``rows`` samples, and gives each injection the ones that follow.

    The dataset is fixed and only the sampler widens, so a row keeps its index and CRTCallback's
    history stays whole. The Trainer needs ``reload_dataloaders_every_n_epochs=1``.

    Args:
        inputs: All the samples to draw on.
        labels: Their true labels.
        rows: How many are there from the start.
        injections: What joins later, in order of epoch.
        noise_rate: Symmetric noise among the starting rows.
        batch_size: Rows in a batch.
        seed: Decides the wrong labels, and each epoch's order.
    """

    def __init__(
        self,
        inputs: Tensor,
        labels: Tensor,
        rows: int,
        injections: Sequence[Injection] = (),
        *,
        noise_rate: float = 0.0,
        batch_size: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__()
        total = rows + sum(one.rows for one in injections)
        if total > len(labels):
            raise ValueError(f"This run needs {total} rows, but the data has {len(labels)}.")
        if (epochs := [one.epoch for one in injections]) != sorted(epochs):
            raise ValueError(f"Expected injections in order of epoch, but got {epochs}.")
        # Drawn for all the samples, so that a row's wrong label is the same in every schedule.
        wrong = symmetric_noise(labels, 1.0, seed=seed)
        given = symmetric_noise(labels, noise_rate, seed=seed)[:total]
        start = rows
        for one in injections:
            block = slice(start, start + one.rows)
            given[block] = (wrong if one.noisy else labels)[block]
            start = block.stop
        self.train_set = _WholeBatches(inputs[:total], given)
        self.true_labels = labels[:total]
        self._rows, self._injections = rows, injections
        self._batch_size, self._seed = batch_size, seed

    def order(self, epoch: int) -> list[int]:
        """The rows of an epoch, as drawn. No random state is kept, so resuming is exact."""
        rows = self._rows + sum(one.rows for one in self._injections if one.epoch <= epoch)
        return np.random.default_rng([self._seed, epoch]).permutation(rows).tolist()

    def train_dataloader(self) -> DataLoader:
        if self.trainer.reload_dataloaders_every_n_epochs != 1:
            raise ValueError("Injection needs Trainer(reload_dataloaders_every_n_epochs=1).")
        sampler = _InOrder(self.order(self.trainer.current_epoch))
        return DataLoader(self.train_set, self._batch_size, sampler=sampler, collate_fn=list)


class _InOrder(Sampler[int]):
    def __init__(self, rows: list[int]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)


class _WholeBatches(TensorDataset):
    def __getitems__(self, indices: list[int]) -> list[Tensor]:
        rows = torch.as_tensor(indices)
        return [tensor.index_select(0, rows) for tensor in self.tensors]
