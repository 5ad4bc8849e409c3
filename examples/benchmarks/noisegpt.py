"""NoiseGPT with a real model on CIFAR-10N. Prints the figures of docs/results.md.

    python examples/benchmarks/noisegpt.py DATA --minutes 10

The classifier trains on the features of the first 5,000 images. The model is asked about them in
order until the CPU time is spent, and the rows that have answers are scored. A further run goes on
from there, and --minutes 0 scores what is cached.
"""

import argparse
import io
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _common import Task, f1, load, set_up, train
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.detectors import NoiseGPT, Sweep
from lightning_symnoise.models import MLP

ROWS, EPOCHS = 5000, 10


class Hurried(NoiseGPT):
    """Leaves the remaining rows unjudged once its time is spent."""

    seconds = 0.0

    def _ask(self, *question: Any) -> list[float]:
        if self.seconds <= 0:
            raise TimeoutError
        start = time.process_time()
        chances = super()._ask(*question)
        self.seconds -= time.process_time() - start
        return chances

    def _judge(self, samples: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        verdicts = torch.full((len(labels), 3), torch.nan)
        for row in range(len(labels)):
            try:
                one = slice(row, row + 1)
                verdicts[one] = super()._judge(samples[one], labels[one], logits[one])
            except TimeoutError:
                break
        return verdicts

    def _choose_exemplars(self, sweep: Sweep) -> None:
        super()._choose_exemplars(sweep)
        self.state["warm_losses"] = sweep.losses


def score(state: dict[str, Any], task: Task) -> None:
    asked = state["asked"]
    labels, truth, targets = task.labels[asked], task.truth[asked], state["targets"][asked]
    wrong, flagged = labels != truth, targets != labels
    print(f"{len(labels)} images have answers, and {int(wrong.sum())} of their labels are wrong.")
    if wrong.all() or not wrong.any():
        return
    right = state["exemplar_labels"] == task.truth[state["exemplars"]]
    print(f"{int(right.sum())} of {len(right)} exemplars have the right label.")
    suspicions = {"q": -state["q"], "ICD": -state["icd"], "warm-up loss": state["warm_losses"]}
    for name, values in suspicions.items():
        print(f"AUC of {name}: {roc_auc_score(wrong, values[asked]):.3f}")
    found, moved = int((flagged & wrong).sum()), flagged & (targets >= 0)
    print(f"Flagged {int(flagged.sum())}, of which {found} are wrong: F1 {f1(flagged, wrong):.1f}")
    print(f"Flagging every row would give F1 {f1(torch.ones_like(wrong), wrong):.1f}")
    print(f"Relabelled {int(moved.sum())}, {int((targets == truth)[moved].sum())} of them rightly.")
    kept = targets >= 0
    print(f"{int((targets != truth)[kept].sum())} of the {int(kept.sum())} labels left are wrong.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of cifar10.npz and cifar10_jpeg.npz")
    parser.add_argument("--cache", type=Path, default=Path("runs/noisegpt"))
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time, for new answers")
    parser.add_argument("--labels", default="worst", choices=["aggregate", "random1", "worst"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--image-size", type=int, help="by default, the model's own")
    arguments = parser.parse_args()
    set_up()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    whole = load(arguments.data, "cifar10", arguments.labels, 0)
    task = Task(whole.features[:ROWS], whole.labels[:ROWS], whole.truth[:ROWS])
    files = np.load(arguments.data / "cifar10_jpeg.npz")
    jpegs = np.split(files["data"], files["offsets"][1 : ROWS + 1])[:ROWS]
    detector = Hurried(
        partial(MLP, in_features=task.features.shape[1]),
        task.num_classes,
        class_names=np.load(arguments.data / "cifar10.npz")["classes"].tolist(),
        model=arguments.model,
        pictures=[np.asarray(Image.open(io.BytesIO(one.tobytes()))) for one in jpegs],
        cache=arguments.cache,
        image_size=arguments.image_size,
        per_class=1,  # each costs nearly as much as an image that is judged
        seed=0,
    )
    detector.seconds = 60 * arguments.minutes
    train(HSTEnsemble([detector], save_report=False), task, EPOCHS, [])
    score(detector.state, task)


if __name__ == "__main__":
    main()
