"""Test accuracy after retraining on fixed labels, beside four baselines.

Every arm trains the same MLP for 20 epochs on the same nine tenths of the rows. It is scored after
the last epoch, and after the epoch that agrees best with the noisy labels of the other tenth.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from _common import Task, set_up
from _trainings import Lab
from compare import FILTERS, ROUTES, table
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from lightning_symnoise import Relabelled
from lightning_symnoise.models import MLP

SETS = ["cifar10:aggregate", "cifar10:random1", "cifar10:worst", "news:human"]
ARMS = ["noisy", "cleanlab", "clean", "relabel", "true"]
POLICIES = ["clean", "relabel", "drop", "actions", "weight"]
EPOCHS = 20


def training_labels(lab: Lab, key: str, task: Task, arm: str) -> tuple[Tensor, Tensor]:
    """Each row's label and weight. A weight of 0 drops the row."""
    labels, weights = task.labels.clone(), torch.ones(len(task.labels))
    if arm == "true":
        return task.truth, weights
    if arm == "cleanlab":
        results = ROUTES["cleanlab"](lab, *key.split(":"), task)
        weights[results[FILTERS.index("prune_by_class")].flagged] = 0
    elif arm != "noisy":
        report = ROUTES["audit"](lab, *key.split(":"), task)[0].report
        fixed = Relabelled(TensorDataset(task.features, task.labels), report, policy=arm)
        labels[fixed.indices] = fixed.targets
        weights.zero_()[fixed.indices] = 1
        if arm == "weight":
            weights[fixed.indices] = torch.stack([sample[2] for sample in fixed])
    return labels, weights


def accuracies(task: Task, labels: Tensor, weights: Tensor, test: Task, seed: int) -> list[float]:
    """After the last epoch, and with early stopping."""
    torch.manual_seed(seed)
    held_out, rows = torch.randperm(len(labels)).tensor_split([len(labels) // 10])
    rows = rows[weights[rows] > 0]
    network = MLP(task.num_classes, in_features=task.features.shape[1])
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    @torch.no_grad()
    def accuracy(features: Tensor, classes: Tensor) -> float:
        return 100 * float((network(features).argmax(1) == classes).double().mean())

    agreement, tested = [], []
    for _ in range(EPOCHS):
        for batch in rows[torch.randperm(len(rows))].split(256):
            logits = network(task.features[batch])
            losses = nn.functional.cross_entropy(logits, labels[batch], reduction="none")
            optimizer.zero_grad()
            (losses * weights[batch]).mean().backward()
            optimizer.step()
        agreement.append(accuracy(task.features[held_out], task.labels[held_out]))
        tested.append(accuracy(test.features, test.truth))
    return [tested[-1], tested[np.argmax(agreement)]]


def read_test_set(path: Path) -> Task:
    arrays = np.load(path)
    truth = torch.from_numpy(arrays["y_test"]).long()
    return Task(torch.from_numpy(arrays["x_test"] * arrays["x_scale"]).float(), truth, truth)


def cells(lab: Lab, key: str, arms: list[str], seeds: list[int]) -> list[str]:
    name, noise = key.split(":")
    task, test, found = lab.task(name, noise), read_test_set(lab.data / f"{name}.npz"), []
    for arm in arms:
        labels, weights = training_labels(lab, key, task, arm)
        runs = np.array([accuracies(task, labels, weights, test, seed) for seed in seeds])
        spreads = [f" ± {one.std(ddof=1):.2f}" if len(seeds) > 1 else "" for one in runs.T]
        found.append(" / ".join(f"{m:.2f}{s}" for m, s in zip(runs.mean(0), spreads, strict=True)))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of .npz files")
    parser.add_argument("--cache", type=Path, default=Path("runs/compare"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME:NOISE")
    parser.add_argument("--arms", nargs="+", choices=sorted({*ARMS, *POLICIES}), default=ARMS)
    arguments = parser.parse_args()
    set_up()
    torch.set_num_threads(1)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    lab = Lab(arguments.data, arguments.cache, 11)
    table(
        ["Last epoch / stopped early, %", *arguments.arms],
        (
            [key.replace(":", " "), *cells(lab, key, arguments.arms, arguments.seeds)]
            for key in arguments.sets
        ),
    )


if __name__ == "__main__":
    main()
