"""Runs that repeat bit for bit, and streams whose predictions are known in advance."""

import itertools

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lightning_symnoise import HSTEnsemble
from tests.ensemble.made import K, loader, mlp, quick
from tests.runs import N, rows, script

EPOCHS, STEPS = 4, 3


class Plain(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = mlp(K)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return quick(self.parameters())


def pool(**options):
    """Its members never reach the noise rate, so it trains for as long as the Trainer does."""
    return HSTEnsemble.from_seeds(mlp, K, 2, seed=0, optimizer=quick, noise_rate=0.0, **options)


def data():
    return loader(60, 20), loader(30, 15)


def saving(steps=None):
    keeper = ModelCheckpoint("all", "{step:03d}", save_top_k=-1, every_n_train_steps=steps)
    keeper.CHECKPOINT_EQUALS_CHAR = "-"
    return keeper


def named(row, text):
    return f"row {row:02d}" if text else 1000 * row - 5


class Stream(IterableDataset):
    """Gives ``(id, label, the class to predict)``. In lap n the prediction is script()[n].

    Args:
        shards: For each rank, a function from the lap to its rows.
        endless: Whether one iterator goes on through the laps, or ends with each.
    """

    def __init__(self, *shards, text=False, endless=False):
        self.shards, self.text, self.endless, self.lap = shards, text, endless, 0

    def __iter__(self):
        rank = torch.distributed.get_rank() if len(self.shards) > 1 else 0
        worker, labels, guesses = get_worker_info(), rows()[1], script(12)
        for lap in itertools.count() if self.endless else [self.lap]:
            own = list(self.shards[rank](lap))
            if worker is not None:
                own = own[:5] if worker.id else own[5:]
            for row in own:
                yield named(row, self.text), labels[row], guesses[lap, row]


class Resumable(DataLoader):
    """Goes on where its checkpoint was made, as torchdata's StatefulDataLoader does."""

    done = 0

    def __iter__(self):
        for batch in itertools.islice(super().__iter__(), self.done, None):
            self.done += 1
            yield batch

    def state_dict(self):
        return {"done": self.done - 1}  # Lightning fetches one batch ahead

    def load_state_dict(self, state):
        self.done = state["done"]


class Told(L.LightningModule):
    """Predicts what a `Stream` tells it to."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        ids, labels, guesses = batch
        loss = F.cross_entropy(3 * F.one_hot(guesses, K) + 0 * self.weight, labels)
        return {"loss": loss, "symnoise": {"ids": ids}}

    validation_step = training_step

    def on_train_epoch_end(self):
        self.trainer.train_dataloader.dataset.lap = self.current_epoch + 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def everything(lap):
    return range(N)
