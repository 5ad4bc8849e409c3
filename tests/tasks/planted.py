"""A small dataset with planted errors for each task, and a module that trains on it."""

from functools import cache
from typing import NamedTuple

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback
from tests.runs import trainer

D, K, T, SIDE, WORDS = 8, 4, 10, 16, 24
TASKS = ("multilabel", "tokens", "pixels", "regression")


class Planted(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    true: torch.Tensor

    @property
    def wrong(self):
        return (self.y != self.true).reshape(len(self.y), -1).any(1)

    @property
    def dataset(self):
        return TensorDataset(self.x, self.y)


def planted(task, rows=240, seed=0):
    """One part is wrong in a tenth of the rows. Word 0 is padding, and its tag is -100."""
    random = {"generator": torch.Generator().manual_seed(seed)}
    wrong = (torch.randperm(rows, **random) < rows // 10).nonzero()[:, 0]
    if task == "multilabel":
        true = (torch.rand(rows, K, **random) < 0.4).float()
        x = F.pad(4 * true - 2, (0, D - K)) + 0.4 * torch.randn(rows, D, **random)
        y, tags = true.clone(), torch.randint(K, wrong.shape, **random)
        y[wrong, tags] = 1 - y[wrong, tags]
    elif task == "tokens":
        x = torch.randint(1, WORDS, (rows, T), **random)
        x *= torch.arange(T) < torch.randint(4, T + 1, (rows, 1), **random)
        true = (x % K).masked_fill(x == 0, -100)
        y, places = true.clone(), torch.randint(4, wrong.shape, **random)
        y[wrong, places] = (y[wrong, places] + torch.randint(1, K, wrong.shape, **random)) % K
    elif task == "pixels":
        blocks = torch.randint(K, (rows, 2, 2), **random)
        given = blocks.clone()
        given[wrong, 0, 0] = (given[wrong, 0, 0] + 1) % K
        true, y = (one.kron(torch.ones(1, SIDE // 2, SIDE // 2).long()) for one in (blocks, given))
        x = 3 * F.one_hot(true, K).movedim(-1, 1) + 0.3 * torch.randn(rows, K, SIDE, SIDE, **random)
    else:
        x = torch.randn(rows, D, **random)
        true = x[:, 0] + 0.5 * x[:, 1] + 0.05 * torch.randn(rows, **random)
        y = true.clone()
        y[wrong] += (1 + torch.rand(wrong.shape, **random)) * -true[wrong].sign()
    return Planted(x, y, true)


def network(task, outputs=None):
    if task == "tokens":
        return nn.Sequential(nn.Embedding(WORDS, D), nn.Linear(D, outputs or K))
    if task == "pixels":
        return nn.Conv2d(K, outputs or K, 1)
    last = nn.Linear(16, outputs or (K if task == "multilabel" else 1))
    return nn.Sequential(nn.Linear(D, 16), nn.ReLU(), last)


LOSSES = {
    "multilabel": F.binary_cross_entropy_with_logits,
    "tokens": lambda out, y: F.cross_entropy(out.view(-1, K), y.view(-1)),
    "pixels": F.cross_entropy,
    "regression": lambda out, y: F.mse_loss(out[:, 0], y),
}


class Module(L.LightningModule):
    """``loss`` takes the network's output, and the batch's fields after the first."""

    def __init__(self, task, loss=None, net=None):
        super().__init__()
        torch.manual_seed(0)
        self.net, self.loss = (net or network)(task), loss or LOSSES[task]

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        x, *rest = batch.values() if isinstance(batch, dict) else batch
        return self.loss(self(x), *rest)

    def validation_step(self, batch):
        return self.training_step(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def fit(module, train, val=None, callback=None, epochs=6, loading=(), **options):
    callback = callback or CRTCallback()
    loading = {"batch_size": 40, **dict(loading)}
    loaders = DataLoader(train, shuffle=True, **loading), val and DataLoader(val, **loading)
    trainer(callback, max_epochs=epochs, **options).fit(module, *loaders)
    return callback


@cache
def trained(task):
    """The data, and its report from one run."""
    data = planted(task)
    return data, fit(Module(task), data.dataset).report()
