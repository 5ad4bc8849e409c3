"""Small training runs whose every prediction is known, for tests of the callbacks."""

import random

import lightning as L
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

N, K = 37, 3
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def trainer(*callbacks, namespace=L, **options):
    return namespace.Trainer(**{**QUIET, "max_epochs": 3, **options}, callbacks=list(callbacks))


def rows(n=N, classes=K, seed=0):
    """Features whose first column is the row's index, over 64, and their labels."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 5, generator=generator)
    x[:, 0] = torch.arange(n) / 64
    return x, torch.randint(classes, (n,), generator=generator)


def index_of(x):
    return (x[:, 0].float() * 64).round().long()


def dataset(**options):
    return TensorDataset(*rows(**options))


def loader(data=None, **options):
    defaults = {} if {"sampler", "batch_sampler"} & set(options) else {"shuffle": True}
    defaults |= {} if "batch_sampler" in options else {"batch_size": 8}
    return DataLoader(dataset() if data is None else data, **defaults | options)


class Witness:
    """Writes down, the slow way, the first thing that the network says of each row in an epoch."""

    outputs = K

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(5, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, self.outputs)
        )
        self.said = {}

    def forward(self, x):
        return self.net(x)

    @torch.compiler.disable
    def note(self, x, logits):
        logits = logits.detach().reshape(len(x), -1)
        classes = (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.argmax(1)
        for row, guess in zip(index_of(x).tolist(), classes.tolist(), strict=True):
            self.said.setdefault(self.current_epoch, {}).setdefault(row, guess)

    def logits(self, x):
        logits = self.net(x)
        self.note(x, logits)
        return logits

    def expected(self, ids=range(N)):
        epochs = [self.said[epoch] for epoch in sorted(self.said)]
        return torch.tensor([[said.get(int(row), -1) for row in ids] for said in epochs])

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.logits(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


class Model(Witness, L.LightningModule):
    pass


def model_with(step, base=Model, **attributes):
    """A subclass whose training step is ``step(self, batch)``."""

    def training_step(self, batch, batch_idx):
        return step(self, batch)

    return type("Custom", (base,), {"training_step": training_step, **attributes})


class Scripted(L.LightningModule):
    """Predicts ``script[epoch, row]`` whatever the order, the batches or the processes."""

    def __init__(self, script, classes=K, first_epoch=0):
        super().__init__()
        self.script, self.classes, self.first_epoch = script, classes, first_epoch
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        guesses = self.script[self.first_epoch + self.current_epoch, index_of(x)]
        return 3 * F.one_hot(guesses, self.classes) + 0 * self.weight

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def script(epochs=6, n=N, classes=K):
    generator = torch.Generator().manual_seed(1)
    guesses = torch.randint(classes, (epochs, n), generator=generator)
    right = torch.rand(epochs, n, generator=generator) < 0.6
    return torch.where(right, rows(n, classes)[1], guesses)


def seed():
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


def traces(model):
    """Everything that a callback must leave as it was."""
    weights = [value.flatten().tolist() for value in model.state_dict().values()]
    modes = [part.training for part in model.modules()]
    streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    return weights, modes, streams, np.random.get_state()[2]
