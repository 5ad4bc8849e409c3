"""The multi-label runs of `random_tasks.py`.

A row of ``NAME_bags`` is the sum of one to four rows of that dataset, tagged with their classes.
"""

import gzip
import json
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _random_data import source
from _task_runs import PEOPLE, Run, between, draw_rate, pick
from torch import Tensor, nn
from torch.nn import functional as F

DATASETS = {
    **{"cifar10_bags": 3, "mnist_bags": 2, "news_bags": 1.5, "attributes": 1.5},
    **{"topics": 2, "rare_tags": 0.7},
    **{"cifar100_bags": 2.5, "digits_bags": 2, "brighter": 1, "brighter_people": 0.5},
}
# Chosen before any run was scored.
SET_ASIDE = frozenset({"cifar100_bags", "digits_bags", "brighter", "brighter_people"})
RUNS = 100
MEASURE = "Mean average precision"
_TEST_ROWS = 1_000


def draw(folder: Path, dataset: str, rng: np.random.Generator) -> Run:
    size = round(between(rng, 2_000 if dataset in ("rare_tags", "cifar100_bags") else 300, 3_000))
    noise = pick(rng, {"clean": 12, "missing": 35, "mixed": 25, "swapped": 10, "hard": 18})
    x, truth, given = _rows(folder, dataset, size + _TEST_ROWS, rng)
    x = (x - x.mean(0)) / (x - x.mean(0)).std()
    if dataset == "brighter_people":
        noise, labels = PEOPLE, given.astype(np.float32)
    else:
        labels = _with_noise(rng, x, truth, noise, draw_rate(rng)).astype(np.float32)
    if noise != PEOPLE and rng.random() < 0.2:
        labels[rng.random(labels.shape) < rng.uniform(0.05, 0.3)] = -1
    x, truth, labels = (torch.from_numpy(one).float() for one in (x, truth, labels))
    hidden, dropout = pick(rng, {0: 2, 64: 3, 128: 3}), pick(rng, {0.0: 3, 0.3: 2})
    hidden = 128 if dataset == "rare_tags" else hidden
    batch_size = pick(rng, {32: 1, 64: 2, 128: 1})
    epochs = round(between(rng, 120, 400) * batch_size / size)
    return Run(
        *(noise, x[:size], labels[:size], truth[:size], x[size:], truth[size:]),
        kind="mlp" if hidden else "linear",
        network=partial(_network, x.shape[1], hidden, dropout, (labels[:size] > 0).float().mean(0)),
        loss=partial(_loss, focus=pick(rng, {0: 4, 2: 1})),
        epochs=min(max(epochs, 4), 50),
        batch_size=batch_size,
        learning_rate=between(rng, 2e-3, 1.5e-2) * (1 + (truth.shape[1] > 30)),
    )


def predictions(outputs: Tensor) -> Tensor:
    return outputs.sigmoid()


def wrong(labels: Tensor, truth: Tensor) -> Tensor:
    return ((labels != truth) & (labels >= 0)).any(1)


def cleanlab(run: Run, held_out: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """It takes no unknown cell, so such a cell is passed as one that is surely absent."""
    from cleanlab.filter import find_label_issues
    from cleanlab.internal.multilabel_scorer import Aggregator, exponential_moving_average, softmin
    from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class

    known, given = (run.labels >= 0).numpy(), (run.labels > 0).numpy()
    shares = np.where(known, held_out.double().numpy(), 0)
    tags = [np.flatnonzero(row).tolist() for row in given]
    each = np.asarray(get_label_quality_scores_per_class(tags, shares))
    pools = {
        "moving average": Aggregator(exponential_moving_average, alpha=0.8),
        "softmin": Aggregator(softmin, temperature=0.1),
        "minimum": Aggregator(np.min),
    }
    flags = {
        name: np.zeros(len(tags), bool) for name in ("prune_by_noise_rate", "confident_learning")
    }
    for name, found in flags.items():
        for rows, labels, column in zip(known.T, given.T, shares.T, strict=True):
            if 0 < labels.sum() < rows.sum():
                both = np.stack([1 - column[rows], column[rows]], 1)
                found[rows] |= find_label_issues(
                    labels[rows].astype(int), both, filter_by=name, n_jobs=1
                )
    return {name: -pool(each) for name, pool in pools.items()}, flags


def quality(predictions: Tensor, truth: Tensor) -> float:
    from sklearn.metrics import average_precision_score

    present = truth.any(0)
    return 100 * float(average_precision_score(truth[:, present], predictions[:, present]))


def _network(width: int, hidden: int, dropout: float, shares: Tensor) -> nn.Module:
    """It starts at each tag's share of the rows, which a short run would not reach."""
    head = nn.Linear(hidden or width, len(shares))
    head.bias.data = shares.logit(1e-3)
    if not hidden:
        return head
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), head)


def _loss(logits: Tensor, labels: Tensor, focus: int) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits, labels, reduction="none") * (labels >= 0)
    return (losses * (1 - (-losses).exp()) ** focus if focus else losses).mean()


def _rows(folder: Path, name: str, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Inputs, true tags, and people's tags where there are any."""
    if name.startswith("brighter"):
        columns = _brighter(folder)
        rows = rng.permutation(len(columns[0]))[:size]
        return tuple(one[rows] for one in columns)
    if name in ("topics", "rare_tags"):
        tags = round(between(rng, *((4, 60) if name == "topics" else (200, 600))))
        shares = 1 / np.arange(2, tags + 2) ** rng.uniform(0.5, 1.1)
        truth = rng.random((size, tags)) < rng.uniform(1, 3) * shares / shares.sum()
        centres = rng.normal(size=(tags, 128)).astype(np.float32) * rng.uniform(4, 10) / 128**0.5
        return truth @ centres + rng.normal(size=(size, 128)).astype(np.float32), truth, truth
    data = source(folder, "cifar10" if name == "attributes" else name.removesuffix("_bags"))
    classes = int(data.y.max()) + 1
    if name == "attributes":  # each class has its own set of tags
        rows = rng.permutation(len(data.y))[:size]
        truth = (rng.random((classes, rng.integers(3, 25))) < rng.uniform(0.15, 0.4))[data.y[rows]]
        return data.x[rows].astype(np.float32), truth, truth
    chances = (pick(rng, {1: 2, 0.1: 1, 0.02: 1}) ** rng.random(classes))[data.y]
    rows = rng.choice(len(data.y), (size, 4), p=chances / chances.sum())
    used = np.arange(4) <= rng.binomial(3, rng.uniform(0.1, 0.4), (size, 1))
    x = sum(data.x[rows[:, k]].reshape(size, -1) * used[:, k, None].astype("f") for k in range(4))
    truth = (np.eye(classes, dtype=bool)[data.y[rows]] & used[..., None]).any(1)
    if name == "mnist_bags":
        x = x.reshape(size, 14, 2, 14, 2).mean((2, 4)).reshape(size, -1)
    return x.astype(np.float32), truth, truth


@cache
def _brighter(folder: Path) -> tuple[np.ndarray, ...]:
    """Character n-grams, the other annotators' majority, and one annotator's tags."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    with gzip.open(folder / "multilabel_brighter.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=5, sublinear_tf=True)
    x = TruncatedSVD(192, random_state=0).fit_transform(
        grams.fit_transform(r["text"] for r in rows)
    )
    names = sorted({tag for row in rows for tag in row["y"]})
    tags = (np.array([np.isin(names, row[key]) for row in rows]) for key in ("y", "given"))
    return x.astype(np.float32), *tags


def _with_noise(
    rng: np.random.Generator, x: np.ndarray, truth: np.ndarray, noise: str, rate: float
) -> np.ndarray:
    """About ``rate`` of the rows get a wrong tag. Some tags are forgotten more than others."""
    if noise == "clean":
        return truth
    tags = truth.shape[1]
    weights = truth * rng.gamma(3, 1, tags)
    if noise == "hard":  # the less a row shows of a tag, the likelier that is overlooked
        shown = x @ (x.T @ truth.astype(np.float32) / truth.sum(0).clip(1).astype(np.float32))
        weights = weights * np.exp(
            -2 * shown / np.maximum((shown * truth).sum(0), 1e-6) * truth.sum(0) * truth
        ).clip(max=1)
    extra = {"mixed": rng.uniform(0.2, 0.5)}.get(noise, 0)
    lost = rng.random(truth.shape) < ((1 - extra) * rate * len(x) * weights / weights.sum()).clip(
        max=0.45
    )
    usual = ~truth * truth.mean(0)
    added = rng.random(truth.shape) < extra * rate * len(x) * usual / usual.sum()
    if noise == "swapped":  # each tag has one look-alike
        rows, columns = lost.nonzero()
        added[rows, ((np.arange(tags) + rng.integers(1, tags, tags)) % tags)[columns]] = True
    return truth & ~lost | added
