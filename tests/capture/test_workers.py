"""Reading the data again each epoch starts no new workers where the loader's own persist."""

import multiprocessing
import os
from pathlib import Path

import pytest
from torch.utils.data import Dataset

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise._capture import side_loader
from lightning_symnoise._capture.isolation import stop_side_workers
from lightning_symnoise.models import MLP
from tests.runs import K, Model, N, loader, rows, trainer

X, Y = rows()


class Rows(Dataset):
    def __len__(self):
        return N

    def __getitem__(self, row):
        return X[row], Y[row]


def note_start(_):
    Path(f"worker-{os.getpid()}").touch()


def persistent():
    return loader(Rows(), num_workers=1, persistent_workers=True, worker_init_fn=note_start)


@pytest.mark.parametrize("pool", [False, True])
def test_later_epochs_start_no_workers_and_ours_end_with_the_fit(pool):
    started, before = [], set(multiprocessing.active_children())

    class Counting(CRTCallback):
        def on_train_epoch_start(self, *args):
            super().on_train_epoch_start(*args)
            started.append(len(list(Path().glob("worker-*"))))

    module = HSTEnsemble.from_seeds(MLP, K, 1, noise_rate=0, save_report=False) if pool else Model()
    trainer(Counting(sweep=not pool, save_report=False)).fit(module, data := persistent())
    assert started[1] == started[2]
    assert len(set(multiprocessing.active_children()) - before) <= data.num_workers


def test_workers_that_persist_read_the_rows_asked_for():
    data = persistent()
    next(iter(side_loader(data, [[0], [1], [2]], each_epoch=True)))  # a pass that is broken off
    found = list(side_loader(data, [[5, 3], [9]], each_epoch=True))
    stop_side_workers(data)
    assert [x.tolist() for x, _ in found] == [X[[5, 3]].tolist(), X[[9]].tolist()]
