"""The regression runs of `random_tasks.py`.

A row of ``NAME_columns`` has one to three columns of that table as its target, and the rest as its
input. A target's honest noise is part of its truth: only what was planted counts as wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _random_data import source
from _task_runs import PEOPLE, Run, between, draw_rate, pick
from torch import Tensor, nn
from torch.nn import functional as F

DATASETS = {
    **{"friedman": 2, "sensors": 2.5, "prices": 2, "ratings": 1},
    **{f"{name}_columns": 1 for name in ("fault", "pendigits", "letter", "Waveform", "yeast")},
    **{"counts": 1.5, "waves": 1.5, "diabetes": 1, "movies": 1, "movies_people": 0.7},
    **{f"{name}_columns": 1 for name in ("vowels", "annthyroid", "skin", "digits")},
}
# Chosen before any run was scored.
SET_ASIDE = frozenset(
    {"counts", "waves", "diabetes", "movies", "movies_people"}
    | {f"{name}_columns" for name in ("vowels", "annthyroid", "skin", "digits")}
)
RUNS = 100
MEASURE = "R²"
_LOSSES = {"mse": F.mse_loss, "l1": F.l1_loss, "huber": F.huber_loss}
_FAR_OFF = 0.25  # a guess of a film's rating from 0 to 1 that counts as wrong


@dataclass(frozen=True)
class Loss:
    """Of targets that the step standardises, perhaps after taking their logarithm."""

    function: Callable[[Tensor, Tensor], Tensor]
    logarithm: bool
    mean: Tensor | float = 0.0
    spread: Tensor | float = 1.0

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.function(outputs, self.scaled(labels))

    def scaled(self, labels: Tensor) -> Tensor:
        return (
            (labels.clamp(min=0).log1p() if self.logarithm else labels) - self.mean
        ) / self.spread

    def raw(self, outputs: Tensor) -> Tensor:
        values = outputs * self.spread + self.mean
        return values.expm1() if self.logarithm else values


class Network(nn.Module):
    """Outside training, it answers on the dataset's scale."""

    def __init__(self, widths: list[int], dropout: float, loss: Loss) -> None:
        super().__init__()
        self.layers, self.loss = nn.Sequential(), loss
        for before, after in pairwise(widths[:-1]):
            self.layers.extend([nn.Linear(before, after), nn.ReLU(), nn.Dropout(dropout)])
        self.layers.append(nn.Linear(*widths[-2:]))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs) if self.training else self.loss.raw(self.layers(inputs))


def draw(folder: Path, dataset: str, rng: np.random.Generator) -> Run:
    size = round(between(rng, 200, 2_000))
    x, truth, given = _rows(folder, dataset, size + 500, rng)
    size = min(size, len(x) * 4 // 5)
    noise = pick(
        rng,
        {"clean": 16, "units": 14, "decimals": 12, "swapped": 16, "defaults": 12}
        | {"offsets": 12, "mixed": 18},
    )
    if dataset == "movies_people":
        size, noise, labels = len(x) * 4 // 5, PEOPLE, given
        truth[:size] = np.where(abs(given - truth) > _FAR_OFF, truth, given)[:size]
    else:
        labels = _with_noise(rng, truth, noise, draw_rate(rng))
    skewed = truth.min() >= 0 and (truth.mean(0) > 1.1 * np.median(truth, 0)).all()
    x, truth, labels = (torch.from_numpy(one).float() for one in (x, truth, labels))
    function = _LOSSES[pick(rng, {"mse": 2, "l1": 1, "huber": 1})]
    logarithm = bool(skewed and rng.random() < 0.7)
    scaled = Loss(function, logarithm).scaled(labels[:size])
    loss = Loss(function, logarithm, scaled.mean(0), scaled.std(0))
    hidden = pick(rng, {(): 1, (64,): 3, (128, 64): 3})
    widths, dropout = [x.shape[1], *hidden, truth.shape[1]], pick(rng, {0.0: 3, 0.2: 1})
    batch_size = pick(rng, {32: 1, 64: 2, 128: 1})
    epochs = round(between(rng, 150, 450) * batch_size / size)
    return Run(
        *(noise, x[:size], labels[:size], truth[:size], x[size:], truth[size:]),
        kind="mlp" if hidden else "linear",
        network=partial(Network, widths, dropout, loss),
        loss=loss,
        epochs=min(max(epochs, 5), 40),
        batch_size=batch_size,
        learning_rate=between(rng, 2e-3, 1e-2) * (1 if hidden else 4),
    )


def predictions(outputs: Tensor) -> Tensor:
    return outputs


def wrong(labels: Tensor, truth: Tensor) -> Tensor:
    return (labels != truth).any(1)


def cleanlab(run: Run, held_out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """It takes one output at a time, on the loss's scale or on the dataset's. The worst counts."""
    from cleanlab.regression.rank import get_label_quality_scores

    scores, flags, loss = {}, {}, run.loss
    assert isinstance(loss, Loss)
    for scale, change in (("raw", lambda one: one / run.labels.std(0)), ("scaled", loss.scaled)):
        labels, predicted = (change(one).double().numpy().T for one in (run.labels, held_out))
        for method in ("residual", "outre"):
            pairs = zip(labels, predicted, strict=True)
            each = np.stack([get_label_quality_scores(*one, method=method) for one in pairs], 1)
            scores[f"{method} {scale}"] = -each.min(1)
            for share in (0.05, 0.2, 0.5):  # Datalab's rule, whose default is the first
                flags[f"{method} {scale} {share}"] = (each < share * np.median(each, 0)).any(1)
    return scores, flags


def quality(predictions: Tensor, truth: Tensor) -> float:
    """No less than 0, so that one ruined run does not decide a mean."""
    unexplained = (predictions - truth).square().mean(0) / truth.var(0, correction=0)
    return 100 * float((1 - unexplained).clamp(min=0).mean())


def _rows(folder: Path, name: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Inputs, true targets, and people's targets where there are any."""
    if name.startswith("movies"):
        x, truth, given = _movies(folder)
    elif name == "diabetes":
        from sklearn.datasets import load_diabetes

        x, target = load_diabetes(return_X_y=True)
        x, truth, given = x / x.std(), target[:, None], target[:, None]
    elif name.endswith("_columns"):
        x, truth = _columns(folder, name.removesuffix("_columns"), rng)
        given = truth
    else:
        x, truth = _made(name, size, rng)
        given = truth
    rows = rng.permutation(len(x))[: None if name == "movies_people" else size]
    return x[rows], truth[rows], given[rows]


def _columns(folder: Path, name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    table = source(folder, name).x
    table = table.reshape(len(table), -1).astype(np.float64)
    varied = [k for k, column in enumerate(table.T) if len(np.unique(column)) > 15]
    chosen = rng.permutation(varied)[: min(pick(rng, {1: 6, 2: 1, 3: 1}), table.shape[1] // 3)]
    x, truth = np.delete(table, chosen, 1), table[:, chosen]
    return (x - x.mean(0)) / x.std(), (truth - truth.min(0)) * between(rng, 1, 100)


def _made(name: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    width, outputs = round(between(rng, 5, 40)), pick(rng, {1: 6, 2: 1, 4: 1})
    x = rng.normal(size=(size, width))
    first, second, third = (x @ rng.normal(size=(width, outputs)) / width**0.5 for _ in range(3))
    freedom = pick(rng, {200: 5, 8: 2, 4: 2})
    honest = rng.standard_t(freedom, (size, outputs)) * between(rng, 0.05, 0.5)
    if name == "friedman":
        from sklearn.datasets import make_friedman1

        x, target = make_friedman1(size, width, random_state=rng.integers(2**31))
        return (x - 0.5) * 12**0.5, target[:, None] + 4 * honest[:, :1]
    if name == "sensors":  # some conditions, or some instruments, are far less exact
        spread = pick(rng, {0: 1, 1: 1}) * 0.6 * third + np.where(x[:, :1] > 0.7, 0.8, -0.5)
        return x, 20 + 5 * (first + 0.5 * abs(second) + honest * np.exp(spread))
    if name == "prices":
        return x, 1_000 * np.exp(between(rng, 0.3, 1) * (first + 0.3 * np.tanh(second) + honest))
    if name == "ratings":
        return x, np.clip(np.round(6 + 2 * (first + honest)), 1, 10)
    if name == "counts":
        return x, rng.poisson(between(rng, 5, 200) * np.exp(0.7 * first + 0.2 * honest)) * 1.0
    return x, np.sin(1.5 * first) + 0.5 * second + honest * (0.3 + abs(x[:, :1]))


@cache
def _movies(folder: Path) -> tuple[np.ndarray, ...]:
    """Each review's topics, its author's rating, and a crowd worker's guess of that."""
    from scipy.sparse import csr_matrix
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfTransformer

    file = np.load(folder / "regression_movies.npz")
    words = TfidfTransformer(sublinear_tf=True).fit_transform(csr_matrix(file["x"]))
    x = TruncatedSVD(128, random_state=0).fit_transform(words)
    return (x - x.mean(0)) / (x - x.mean(0)).std(), file["y"][:, None], file["given"][:, None]


def _with_noise(rng: np.random.Generator, truth: np.ndarray, noise: str, rate: float) -> np.ndarray:
    """A swapped row is wrong throughout. Other errors are in one output."""
    size, width = truth.shape
    errors = {
        "units": truth * pick(rng, dict.fromkeys((2.54, 0.4536, 1.609, 0.3048, 12.0, 1e3), 1)),
        "decimals": truth * 10.0 ** rng.choice([-2, -1, -1, 1, 1, 2], (size, 1)),
        "swapped": truth[rng.permutation(size)],
        "defaults": 0 * truth + pick(rng, {0.0: 3, -1.0: 1, 999.0: 1, np.median(truth): 1}),
        "offsets": truth
        + truth.std(0) * rng.uniform(1, 4, (size, 1)) * rng.choice([-1, 1], (size, 1)),
    }
    kinds = rng.choice(list(errors), size) if noise == "mixed" else np.full(size, noise)
    rows, labels = rng.random(size) < rate, truth
    cells = np.arange(width) == rng.integers(width, size=(size, 1))
    for kind, values in errors.items():
        labels = np.where(
            (rows & (kinds == kind))[:, None] & (cells | (kind == "swapped")), values, labels
        )
    return labels
