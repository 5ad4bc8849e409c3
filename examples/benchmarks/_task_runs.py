"""One run of `random_tasks.py`, what a task's module must offer, and how a run is trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import lightning as L
import numpy as np
import torch
from _random_training import _trainer, _WithoutCurves
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

FOLDS = 3
PEOPLE = "people"  # the kind of noise that a real set came with


@dataclass(frozen=True)
class Run:
    """True targets only score a result. ``network`` makes a new one, whose name is ``kind``."""

    noise: str
    inputs: Tensor
    labels: Tensor
    truth: Tensor
    test_inputs: Tensor
    test_truth: Tensor
    kind: str
    network: Callable[[], nn.Module]
    loss: Callable[[Tensor, Tensor], Tensor]
    epochs: int
    batch_size: int
    learning_rate: float
    augment: Callable[[list[Tensor]], list[Tensor]] | None = None


class TaskModule(Protocol):
    """What ``_task_<name>.py`` holds.

    Attributes:
        DATASETS: How often each is drawn.
        SET_ASIDE: Those that nothing is tuned on.
        RUNS: How many are drawn, of all datasets together.
        MEASURE: The name of what `quality` gives.
    """

    DATASETS: dict[str, float]
    SET_ASIDE: frozenset[str]
    RUNS: int
    MEASURE: str

    def draw(self, folder: Any, dataset: str, rng: np.random.Generator) -> Run: ...

    def predictions(self, outputs: Tensor) -> Tensor:
        """From the network's outputs, what `NoiseReport.from_probabilities` takes."""

    def wrong(self, labels: Tensor, truth: Tensor) -> Tensor:
        """``[N]`` whether a row's target is wrong."""

    def cleanlab(self, run: Run, held_out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
        """By setting, ``[N]`` scores that are high for suspects, and ``[N]`` flags."""

    def quality(self, predictions: Tensor, truth: Tensor) -> float:
        """The task's usual measure, in points."""


def pick(rng: np.random.Generator, weights: dict) -> Any:
    chances = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(weights), p=chances / chances.sum())]


def between(rng: np.random.Generator, low: float, high: float) -> float:
    """Evenly on a log scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_rate(rng: np.random.Generator) -> float:
    """A share of the rows, as in the random runs of single labels."""
    return between(rng, *pick(rng, {(0.005, 0.03): 3, (0.03, 0.15): 4.5, (0.15, 0.4): 2.5}))


class Module(L.LightningModule):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.network = run, run.network()

    def on_after_batch_transfer(self, batch: list[Tensor], _: int) -> list[Tensor]:
        return self.run.augment(batch) if self.run.augment else batch

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        return self.run.loss(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.run.learning_rate, fused=True)


def fit(run: Run, data: Dataset, seed: int, callbacks: Sequence[L.Callback] = ()) -> Module:
    torch.manual_seed(seed)
    module, loader = Module(run), DataLoader(data, run.batch_size, shuffle=True)
    if callbacks:
        _trainer(run.epochs, list(callbacks)).fit(module, loader)
        return module
    optimizer = module.configure_optimizers()  # at this size, a Trainer would take most of the time
    for _ in range(run.epochs):
        for batch in loader:
            optimizer.zero_grad()
            module.training_step(module.on_after_batch_transfer(batch, 0), 0).backward()
            optimizer.step()
    return module


@torch.no_grad()
def outputs(module: Module, inputs: Tensor) -> Tensor:
    return torch.cat([module.network.eval()(part) for part in inputs.split(128)])


def record(task: TaskModule, run: Run, seed: int) -> dict[str, Any]:
    """All that a verdict rests on, and all of cleanlab's results."""
    callback, data = _WithoutCurves(save_report=False), TensorDataset(run.inputs, run.labels)
    tested = task.predictions(outputs(fit(run, data, seed, [callback]), run.test_inputs))
    folds = torch.randperm(len(data), generator=torch.Generator().manual_seed(seed)) % FOLDS
    held_out = tested.new_empty(len(data), *tested.shape[1:])
    for fold in range(FOLDS):
        module = fit(run, TensorDataset(*data[folds != fold]), seed)
        held_out[folds == fold] = task.predictions(outputs(module, run.inputs[folds == fold]))
    scores, flags = (
        {name: torch.tensor(np.asarray(values)) for name, values in one.items()}
        for one in task.cleanlab(run, held_out)
    )
    return {
        **{"noise": run.noise, "network": run.kind, "labels": run.labels, "truth": run.truth},
        **{"state": callback.state_dict(), "held_out": held_out, "scores": scores, "flags": flags},
        "quality": task.quality(tested, run.test_truth),
    }
