"""The datasets of the random benchmark, and the rows and wrong labels that one run draws."""

import gzip
import io
import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

TABLES = (
    *("fault", "yeast", "Pima", "Waveform", "letter", "vowels", "pendigits", "Ionosphere"),
    *("InternetAds", "campaign", "celeba", "skin"),
)
# How often each is drawn. Images, embeddings and tables get about a third of the runs each.
WEIGHTS = {
    **{"mnist": 9, "digits": 4, "cifar10_pixels": 2, "cifar10_jpeg": 4},
    **{"cifar10": 8, "cifar10_sharp": 4, "cifar100": 5, "cifar100n": 3, "news": 6},
    **{"music": 2, "hausa": 2, "yoruba": 2, "pairs": 3, "blobs": 4},
    **dict.fromkeys((*TABLES, "annthyroid", "shuttle"), 1.6),
}
# Chosen before any run was scored. Nothing is fitted to these, and their figures are published.
SET_ASIDE = frozenset(
    {"cifar100", "cifar100n", "cifar10_jpeg", "hausa"}
    | {"annthyroid", "Pima", "vowels", "InternetAds", "skin"}
)
_BLOBS = {"blobs": (1, 6), "far_blobs": (5, 16)}  # how far the centres lie from 0
_CIFAR10N = ("aggregate", "random1", "worst")


@dataclass(frozen=True)
class Source:
    """``x * scale`` are the inputs, ``y`` the true labels, and ``people`` real noisy labels."""

    x: np.ndarray
    y: np.ndarray
    scale: float = 1.0
    people: list[np.ndarray] = field(default_factory=list)
    texts: list[str] | None = None


@dataclass(frozen=True)
class Rows:
    """Inputs, the labels to train on, and the true ones, which only score a result."""

    inputs: Tensor
    labels: Tensor
    truth: Tensor
    num_classes: int
    texts: list[str] | None

    def part(self, rows: slice) -> "Rows":
        columns = {name: getattr(self, name)[rows] for name in ("inputs", "labels", "truth")}
        return replace(self, **columns, texts=self.texts and self.texts[rows])


@cache
def source(folder: Path, name: str) -> Source:
    def arrays(stem: str) -> np.lib.npyio.NpzFile:
        return np.load(folder / f"{stem}.npz")

    if name in TABLES:
        return _table(arrays("tables")[f"{name}_x"], arrays("tables")[f"{name}_y"])
    if name in ("annthyroid", "shuttle"):
        return _table(arrays(name)["x"], arrays(name)["y"])
    if name == "music":
        file = arrays("annotators_music")
        return replace(_table(file["x"], file["y"]), people=[file["given"]])
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return Source(digits.images[:, None], digits.target, 1 / 16)
    if name == "mnist":
        return Source(arrays(name)["x"][:, None], arrays(name)["y"], 1 / 255)
    if name in ("hausa", "yoruba"):
        return _topics(folder, name)
    if name == "cifar100n":
        file, whole = arrays("cifar100n_part"), source(folder, "cifar100")
        return Source(whole.x[file["row"]], file["y"], whole.scale, [file["given"]])
    if name in ("cifar10_sharp", "cifar10_pixels", "cifar10_jpeg", "pairs"):
        return _from_cifar10(folder, name)
    file = arrays(name)
    people = [file[key] for key in (*_CIFAR10N, "human") if key in file]
    found = Source(file["x"], file["y"], float(file["x_scale"]), people)
    if name == "news":
        import pandas as pd

        return replace(found, texts=pd.read_csv(folder / "news.csv")["text"].tolist())
    return found


def _table(x: np.ndarray, y: np.ndarray) -> Source:
    from sklearn.preprocessing import scale

    return Source(scale(x.astype(np.float64)).astype(np.float32), y)


def _topics(folder: Path, language: str) -> Source:
    """Character n-grams, as no small encoder knows these languages."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer

    with gzip.open(folder / "topics_african.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [row for row in map(json.loads, file) if row["language"] == language]
    texts, names = [row["text"] for row in rows], sorted({row["y"] for row in rows})
    counts = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), min_df=3).fit_transform(texts)
    x = TruncatedSVD(192, random_state=0).fit_transform(counts)
    y, given = (np.array([names.index(row[key]) for row in rows]) for key in ("y", "given"))
    return Source((x - x.mean(0)) / x.std(), y, 1.0, [given], texts)


def _from_cifar10(folder: Path, name: str) -> Source:
    whole = source(folder, "cifar10")
    if name == "pairs":  # two images side by side make 100 classes
        left, right = np.split(whole.x, 2)
        tens, ones = np.split(whole.y.astype(np.int64), 2)
        return Source(np.hstack([left, right]), 10 * tens + ones, whole.scale)
    if name == "cifar10_jpeg":  # the images that cifar10_sharp does not cover
        from PIL import Image

        file, rows, scale = np.load(folder / f"{name}.npz"), slice(10_000, 30_000), 1 / 255
        parts = np.split(file["data"], file["offsets"][1:-1])[rows]
        x = np.stack([Image.open(io.BytesIO(part.tobytes())) for part in parts])
    else:
        file = np.load(folder / "cifar10_sharp.npz")
        x, scale = (file["pixels"], 1 / 255) if "pixels" in name else (file["x"], file["x_scale"])
        rows = slice(len(x))
    x = x.transpose(0, 3, 1, 2) if x.ndim == 4 else x
    return Source(x, whole.y[rows], float(scale), [labels[rows] for labels in whole.people])


def _blobs(rng: np.random.Generator, rows: int, distances: tuple[float, float]) -> Source:
    """Normal clusters, one or two to a class."""
    classes = int(rng.choice([2, 2, 3, 4, 6, 10, 30]))
    width, clusters = int(rng.choice([4, 16, 64])), classes * int(rng.integers(1, 3))
    centres = rng.normal(size=(clusters, width)) * rng.uniform(*distances) / width**0.5
    cluster = rng.integers(clusters, size=10 * rows)
    return _table(centres[cluster] + rng.normal(size=(len(cluster), width)), cluster % classes)


def draw_rows(folder: Path, name: str, size: int, noise: str, rate: float, seed: int) -> Rows:
    """At most ``size`` rows: sometimes of fewer classes, and sometimes with a long tail."""
    rng = np.random.default_rng(seed)
    data = _blobs(rng, size, _BLOBS[name]) if name in _BLOBS else source(folder, name)
    truth = data.y.astype(np.int64)
    given = data.people[rng.integers(len(data.people))] if noise == "people" else truth
    classes = rng.permutation(np.unique(truth))
    if rng.random() < 0.3:
        classes = classes[: round(np.exp(rng.uniform(np.log(2), np.log(len(classes)))))]
    classes = classes[: max(size // 12, 2)]
    chances = np.zeros(max(truth.max(), given.max()) + 1)
    balanced = np.bincount(truth)[classes].min() > 0.3 * np.bincount(truth)[classes].max()
    tail = rng.choice([0.01, 0.05, 0.2]) if balanced and size > 300 and rng.random() < 0.25 else 1
    chances[classes] = tail ** np.linspace(0, 1, len(classes))
    kept = (rng.random(len(truth)) < chances[truth]) & (chances[given] > 0)
    rows = rng.permutation(np.flatnonzero(kept))
    # Every class keeps three rows, and those are shuffled in with the others.
    first = np.concatenate([rows[truth[rows] == one][:3] for one in classes])
    rows = rng.permutation(np.concatenate([first, rows[~np.isin(rows, first)]])[:size])
    truth, given = (np.searchsorted(np.sort(classes), column[rows]) for column in (truth, given))
    inputs = torch.from_numpy(data.x[rows]).float() * data.scale
    labels = _with_noise(rng, inputs.flatten(1).numpy(), truth, given, noise, rate)
    texts = data.texts and [data.texts[row] for row in rows]
    return Rows(inputs, torch.from_numpy(labels), torch.from_numpy(truth), len(classes), texts)


def _with_noise(
    rng: np.random.Generator,
    x: np.ndarray,
    truth: np.ndarray,
    people: np.ndarray,
    noise: str,
    rate: float,
) -> np.ndarray:
    """About ``rate`` of the labels become wrong, or fewer where the kind of noise has no more."""
    rows, classes = len(truth), truth.max() + 1
    if noise == "clean":
        return truth
    if noise == "symmetric":
        chance, other = np.full(rows, rate), (truth + rng.integers(1, classes, rows)) % classes
    elif noise == "people":  # a random share of their errors
        chance, other = np.full(rows, rate / max(np.mean(people != truth), 1e-9)), people
    elif noise == "one-way":
        sources = np.isin(truth, rng.permutation(classes)[: rng.integers(1, classes // 2 + 1)])
        chance = sources * min(rate / sources.mean(), 0.4)
        other = ((np.arange(classes) + rng.integers(1, classes, classes)) % classes)[truth]
    else:  # towards the nearest other class, and more often from rows that lie close to it
        x = x - x.mean(0)
        members = (x[truth == one] for one in range(classes))
        centres = np.stack([part.sum(0) / max(len(part), 1) for part in members])
        closeness = x @ centres.T - (centres**2).sum(1) / 2
        closeness = closeness / closeness.std() + 0.3 * rng.normal(size=closeness.shape)
        own = closeness[np.arange(rows), truth].copy()
        closeness[np.arange(rows), truth] = -np.inf
        other, doubt = closeness.argmax(1), (closeness.max(1) - own).argsort().argsort() / rows
        chance = np.exp(rng.uniform(0, 4) * doubt)
        chance = (rate * chance / chance.mean()).clip(max=0.7)
    return np.where(rng.random(rows) < chance, other, truth).astype(np.int64)
