"""Tensors that are indexed directly give what their own loader would."""

import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

from lightning_symnoise._capture import side_loader

PLAIN = TensorDataset(torch.arange(60.0).view(3, 20).T, torch.arange(20))


class Doubled(TensorDataset):
    def __getitem__(self, row):
        return tuple(2 * part for part in super().__getitem__(row))


@pytest.mark.parametrize(
    "dataset",
    [
        PLAIN,
        Subset(PLAIN, range(5, 15)),
        Subset(Subset(PLAIN, torch.arange(20).flip(0)), torch.arange(-9, 3).numpy()),
        Subset(Doubled(*PLAIN.tensors), range(10)),
    ],
)
def test_the_same_batches_as_a_dataloader(dataset):
    keys = [[3, 0, 3], [9]]
    found = list(side_loader(DataLoader(dataset, 4), keys))
    expected = list(DataLoader(dataset, batch_sampler=keys))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
    assert [type(batch) for batch in found] == [list, list]
