"""The trainings behind compare.py. Each returns what a verdict needs, and is run only once."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from _common import Task, fit, load, train
from torch import Tensor, nn

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise._audit.api import predict
from lightning_symnoise._audit.cross_fitted import DECAY, learning_rate
from lightning_symnoise._audit.training import MEMBERS, jitter_for, schedule
from lightning_symnoise._datasets import scaled
from lightning_symnoise._neighbours import numbered, survey
from lightning_symnoise.models import MLP

EPOCHS, SEEDS = 30, 3
AUM_EPOCHS = (3, 6, 12)


@dataclass(frozen=True)
class Lab:
    data: Path
    cache: Path
    seed: int

    def task(self, name: str, noise: str) -> Task:
        return load(self.data, name, noise, self.seed)

    def trained(self, training: Callable[[Task, int], Any], name: str, noise: str) -> Any:
        """What ``training`` returned, and its seconds."""
        path = self.cache / f"{name}-{noise}-{training.__name__}-seed{self.seed}.pt"
        if not path.exists():
            task = self.task(name, noise)
            start = time.process_time()
            result = training(task, self.seed)
            torch.save((result, time.process_time() - start), path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        return torch.load(path, weights_only=True)


def callback(task: Task, seed: int) -> dict[str, Any]:
    crt = CRTCallback(save_report=False)
    fit(task, EPOCHS * _slowness(task), seed, [crt])
    return crt.state_dict()


def ensemble(task: Task, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    network = partial(MLP, in_features=task.features.shape[1])
    pool = HSTEnsemble.from_seeds(network, task.num_classes, SEEDS, save_report=False)
    train(pool, task, EPOCHS * _slowness(task), [])
    return pool.get_extra_state()["pool"]


def audit(task: Task, seed: int) -> list[tuple[Tensor, ...]]:
    leaders = survey(task.features, task.labels).leaders
    views = predict(task.features, task.labels, numbered(leaders), seed, False, "auto", leaders)
    return [(*top_k, own) for top_k, own in views]


def five_folds(task: Task, seed: int) -> Tensor:
    """Probabilities for cleanlab, from the epoch with the lowest out-of-fold loss.

    It gets audit's scaling, first network, jitter, optimiser and schedule, with cross-entropy.
    """
    from sklearn.model_selection import StratifiedKFold

    torch.manual_seed(seed)
    features, labels = scaled(task.features), task.labels
    (size, epochs), (hidden, level) = schedule(len(labels)), MEMBERS[0]
    noise = jitter_for(level, *features.shape) * torch.randn(8192, features.shape[1])
    logits = torch.empty(epochs, len(labels), task.num_classes)
    for kept, out in StratifiedKFold(5, shuffle=True, random_state=seed).split(labels, labels):
        network = MLP(task.num_classes, in_features=features.shape[1], hidden=hidden)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=DECAY, fused=True)
        step, steps = 0, epochs * -(-len(kept) // size)
        for epoch in range(epochs):
            for batch in torch.from_numpy(kept)[torch.randperm(len(kept))].split(size):
                optimizer.param_groups[0]["lr"], step = learning_rate(step, steps, size), step + 1
                start = int(torch.randint(len(noise) - size, ()))
                inputs = features[batch] + noise[start : start + len(batch)]
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(inputs), labels[batch]).backward()
                optimizer.step()
            with torch.no_grad():
                logits[epoch, out] = network(features[out])
    return min(logits, key=lambda one: nn.functional.cross_entropy(one, labels)).softmax(1)


def aum(task: Task, seed: int) -> list[Tensor]:
    """How far each row's AUM lies below the threshold, after each of several lengths.

    Two runs each move other rows to an extra class, whose 99th percentile is the threshold.
    """
    rows, classes = len(task.labels), task.num_classes
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    runs = []
    for moved in order.split(rows // (classes + 1))[:2]:
        labels = task.labels.index_fill(0, moved, classes)
        areas = _areas(replace(task, labels=labels), seed)
        below = areas[:, moved].quantile(0.99, dim=1, keepdim=True) - areas
        runs.append(below.index_fill(1, moved, torch.nan))
    return list(torch.stack(runs).nanmean(0))


def _areas(task: Task, seed: int) -> Tensor:
    from aum import AUMCalculator

    torch.manual_seed(seed)
    rows = len(task.labels)
    network = MLP(task.num_classes + 1, in_features=task.features.shape[1])
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)
    lengths, areas = [n * _slowness(task) for n in AUM_EPOCHS], []
    with tempfile.TemporaryDirectory() as folder:
        calculator = AUMCalculator(folder, compressed=True)
        for epoch in range(1, lengths[-1] + 1):
            for batch in torch.randperm(rows).split(256):
                logits = network(task.features[batch])
                calculator.update(logits.detach(), task.labels[batch], batch.tolist())
                optimizer.zero_grad()
                nn.functional.cross_entropy(logits, task.labels[batch]).backward()
                optimizer.step()
            if epoch in lengths:
                areas.append([calculator.sums[row] / epoch for row in range(rows)])
    return torch.tensor(areas)


def _slowness(task: Task) -> int:
    """A small set has few steps in an epoch, so it gets more epochs."""
    return 1 if len(task.labels) >= 10_000 else 3
