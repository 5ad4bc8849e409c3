"""How well HSTEnsemble finds wrong labels. Prints the tables of docs/pool-verdicts.md.

    python examples/benchmarks/pool_accuracy.py DATA --cache runs/pool

DATA holds mnist.npz, cifar10.npz and news.npz. Each pool trains once and its state is cached, so a
broken-off run resumes, and a change to the verdict alone is scored in seconds.
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import lightning as L
import torch
from _common import Task, f1, load, set_up
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.data._rows import Rows, collate
from lightning_symnoise.history._pool import Pool
from lightning_symnoise.models import MLP
from lightning_symnoise.report._from_pool import from_pool


@dataclass(frozen=True)
class Lab:
    data: Path
    cache: Path
    seed: int

    def task(self, name: str, noise: str) -> Task:
        """``mnist@10000`` is the first 10,000 rows of ``mnist``."""
        name, _, rows = name.partition("@")
        task = load(self.data, name, noise, self.seed)
        return Task(*(column[: int(rows) if rows else None] for column in vars(task).values()))

    def run(
        self, name: str, noise: str, n: int | None, repeat: int = 0, factor: float | None = None
    ) -> tuple[Pool, Tensor]:
        """A finished pool of ``n`` seeds, or the paper's for None, and the true labels.

        ``repeat`` changes the weights and the order of the data, but not the labels. With a
        ``factor`` the pool is given that multiple of the true rate, and otherwise estimates it.
        """
        path = self.cache / f"{name}-{noise}-seed{self.seed}-{n or 'paper'}-{repeat}-{factor}.pt"
        if not path.exists():
            task = self.task(name, noise)
            rate = factor and factor * float((task.labels != task.truth).float().mean())
            build = partial(HSTEnsemble.from_seeds, n=n) if n else HSTEnsemble.from_paper
            network = partial(MLP, in_features=task.features.shape[1])
            torch.manual_seed(self.seed + repeat)
            pool = build(network, task.num_classes, noise_rate=rate, save_report=False)
            rows = Rows(task.features, task.labels, [str(c) for c in range(task.num_classes)])
            L.Trainer(
                accelerator="cpu",
                max_epochs=100,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(pool, DataLoader(rows, batch_size=256, shuffle=True, collate_fn=collate))
            unfinished = path.with_suffix(".partial")
            torch.save({"pool": pool.get_extra_state()["pool"], "truth": task.truth}, unfinished)
            unfinished.replace(path)
        stored = torch.load(path, weights_only=True)
        return Pool.from_state(stored["pool"]), stored["truth"]
