"""Each detector alone on noisy MNIST pixels. Prints the figures of docs/results.md.

    python examples/benchmarks/alone.py DATA --cache runs/alone

Every detector gets its defaults and an MLP 128-64, on one thread. Trainings are cached.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import torch
from _common import Task, f1, set_up, train
from _trainings import Lab

from lightning_symnoise import HSTEnsemble, detectors
from lightning_symnoise._builders import from_ensemble
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.models import MLP

NAMES = [
    "ConfidentLearning",
    "AUM",
    "DivideMix",
    "CoTeaching",
    "NLS",
    "PLSLSA",
    "NoiseGPTStandIn",
    "FeatureDelora",
]
EPOCHS = 20


def row(lab: Lab, name: str, data: str, noise: str) -> str:
    def training(task: Task, seed: int) -> dict[str, Any]:
        torch.manual_seed(seed)
        network = partial(MLP, in_features=task.features.shape[1])
        pool = HSTEnsemble([getattr(detectors, name)(network, task.num_classes)], save_report=False)
        train(pool, task, EPOCHS, [])
        return pool.get_extra_state()["pool"]

    training.__name__ = name
    state, seconds = lab.trained(training, data, noise)
    pool, task = EnsembleState.from_state(state), lab.task(data, noise)
    report = from_ensemble(pool)
    error = 100 * (report.corrected != task.truth).double().mean()
    score = f1(report.flagged, task.labels != task.truth)
    return f"| `{name}` | {error:.2f} | {score:.1f} | {pool.epochs} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of .npz files")
    parser.add_argument("--cache", type=Path, default=Path("runs/alone"))
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--set", default="mnist:sym20", metavar="NAME:NOISE")
    parser.add_argument("--detectors", nargs="+", default=NAMES)
    arguments = parser.parse_args()
    set_up()
    torch.set_num_threads(1)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    lab = Lab(arguments.data, arguments.cache, arguments.seed)
    print("| Detector | Error, % | F1 | Epochs | CPU seconds |\n|---|---|---|---|---|")
    for name in arguments.detectors:
        print(row(lab, name, *arguments.set.split(":")), flush=True)


if __name__ == "__main__":
    main()
