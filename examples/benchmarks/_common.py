"""Data and training that the benchmarks share: an MLP 128-64, Adam at 1e-3, batches of 256."""

import argparse
import csv
import logging
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lightning as L
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise.data._rows import Rows, collate
from lightning_symnoise.functional import (
    asymmetric_noise,
    instance_noise,
    one_sided_noise,
    symmetric_noise,
)
from lightning_symnoise.models import MLP, Classifier


@dataclass(frozen=True)
class Task:
    """Flat features, the labels to train on, and the true ones, which only score a result."""

    features: Tensor
    labels: Tensor
    truth: Tensor

    @property
    def num_classes(self) -> int:
        return int(self.truth.max()) + 1


def load(folder: Path, name: str, noise: str, seed: int) -> Task:
    """Read ``digits`` or ``folder/name.npz``.

    ``noise`` is ``clean``, ``sym20``, ``asym40``, ``instance20``, ``hidden30`` or the like, or a
    set of labels in the file. ``name-tail`` thins the classes, the last to 2% of the first.
    """
    name, _, tail = name.partition("-")
    if name == "digits":
        from sklearn.datasets import load_digits

        pixels, classes = load_digits(return_X_y=True)
        arrays = {"x": pixels, "y": classes, "x_scale": 1 / 16}
    else:
        arrays = np.load(folder / f"{name}.npz")
    scale = torch.as_tensor(arrays.get("x_scale", 1 / 255), dtype=torch.float32)
    features = torch.from_numpy(arrays["x"]).flatten(1).float().mul_(scale)
    truth = torch.from_numpy(arrays["y"]).long()
    if tail:
        draws = torch.rand(len(truth), generator=torch.Generator().manual_seed(seed))
        kept = draws < 0.02 ** (truth / truth.max())
        features, truth = features[kept], truth[kept]
    if noise == "clean":
        labels = truth
    elif noise.startswith("sym"):
        labels = symmetric_noise(truth, int(noise[3:]) / 100, seed=seed)
    elif noise.startswith("asym"):
        mapping = "mnist" if name == "digits" else name
        labels = asymmetric_noise(truth, int(noise[4:]) / 100, mapping, seed=seed)
    elif noise.startswith("instance"):
        labels = instance_noise(truth, int(noise[8:]) / 100, features, seed=seed)
    elif noise.startswith("hidden"):
        labels = one_sided_noise(truth, int(noise[6:]) / 100, seed=seed)
    else:
        labels = torch.from_numpy(arrays[noise]).long()
    return Task(features, labels, truth)


def fit(task: Task, epochs: int, seed: int, callbacks: list[L.Callback]) -> None:
    """Train the MLP on the task's given labels with plain cross-entropy."""
    torch.manual_seed(seed)
    network = partial(MLP, in_features=task.features.shape[1])
    optimizer = partial(torch.optim.Adam, lr=1e-3, fused=True)
    model = Classifier(network, num_classes=task.num_classes, optimizer=optimizer)
    train(model, task, epochs, callbacks)


def train(model: L.LightningModule, task: Task, epochs: int, callbacks: list[L.Callback]) -> None:
    rows = Rows(task.features, task.labels, [str(c) for c in range(task.num_classes)])
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(rows, batch_size=256, shuffle=True, collate_fn=collate))


def f1(flagged: Tensor, wrong: Tensor) -> float:
    """Detection F1, in points."""
    return 200 * int((flagged & wrong).sum()) / max(1, int(flagged.sum() + wrong.sum()))


def add_results_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, help="a folder that gets each table as a CSV file")


def table(
    titles: list[str], rows: Iterable[list[str]], folder: Path | None = None, name: str = ""
) -> None:
    """Print it as Markdown, row by row, and write it to ``folder`` if there is one."""
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    lines = [titles]
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
        lines.append(row)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(lines)


def set_up() -> None:
    """Silence Lightning, and keep Adam's tiny moments from slowing the CPU tenfold."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_flush_denormal(True)
