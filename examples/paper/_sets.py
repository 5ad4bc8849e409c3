"""The datasets of the paper's tables, each under one of its noise settings."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch import Tensor

from lightning_symnoise.data import NPZDataModule
from lightning_symnoise.functional import one_sided_noise

INJECTED = ("sym10", "sym20", "sym30", "sym40", "asym40")
HIDDEN = ("hidden10", "hidden20", "hidden30", "hidden40")
NOISES = {
    "mnist": INJECTED,
    "cifar10": INJECTED,
    "cifar100": INJECTED,
    "tfinance": HIDDEN,
    "clothing1m": ("real",),
}
Cell = tuple[str, str]  # a dataset and a noise setting
# Two rare-class tables stand in for T-Finance, and crowd workers' labels for Clothing1M.
STAND_INS = [("annthyroid", "hidden30"), ("shuttle", "hidden30"), ("cifar10", "worst")]
GRID = [(name, noise) for name, noises in NOISES.items() for noise in noises] + STAND_INS


@dataclass(frozen=True)
class Task:
    """Flat features, the labels to train on, and the true ones: -1 where nobody checked."""

    features: Tensor
    labels: Tensor
    truth: Tensor

    @property
    def num_classes(self) -> int:
        return int(max(self.labels.max(), self.truth.max())) + 1

    @property
    def true_rate(self) -> float:
        return float((self.labels != self.truth)[self.truth >= 0].double().mean())

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.features.contiguous().numpy())
        digest.update(self.labels.contiguous().numpy())
        return digest.hexdigest()[:12]


def source(folder: Path, name: str) -> Path:
    return folder / (name if name in ("tfinance", "clothing1m") else f"{name}.npz")


def load(folder: Path, cell: Cell, cache: Path) -> Task:
    """The same labels flip whatever a run's seed, so that the spread is that of training."""
    name, noise = cell
    path = source(folder, name)
    if name == "clothing1m":
        import clothing1m

        return Task(*clothing1m.embedded(path, cache))
    if name == "tfinance":
        import tfinance

        features, truth = tfinance.read(path)
        return Task(features, one_sided_noise(truth, int(noise[-2:]) / 100, seed=0), truth)
    if noise in INJECTED + HIDDEN:
        kind = {"sym": "symmetric", "asym": "asymmetric", "hidden": "one_sided"}[noise[:-2]]
        mapping = name if kind == "asymmetric" else None
        data = NPZDataModule(path, noise=kind, noise_rate=int(noise[-2:]) / 100, noise_map=mapping)
    else:
        data = NPZDataModule(path, label_key=noise, true_label_key="y")
    features, labels = data.train_set[:]
    return Task(features.flatten(1), labels, data.true_labels)
