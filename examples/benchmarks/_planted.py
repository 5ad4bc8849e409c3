"""Real datasets with near-duplicates or junk planted in them."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROWS, PLANTED, NOISE = 5_000, 0.02, 0.1
DEVELOPMENT = ("mnist", "cifar100", "news", "pendigits", "shuttle", "Waveform")
# Chosen before anything was measured. No constant was set on these, and they are published.
SET_ASIDE = ("cifar10_pixels", "cifar10_sharp", "digits", "music", "annthyroid", "letter")
_FILES = {"music": "annotators_music"}
_PICTURES = {"mnist": (28, 28), "digits": (8, 8), "cifar10_pixels": (32, 32)}


class Case(NamedTuple):
    """``planted`` marks the junk, or both rows of each pair of near-duplicates."""

    x: np.ndarray
    labels: np.ndarray
    planted: np.ndarray


class Source(NamedTuple):
    """``foreign`` are real rows that belong to none of the classes."""

    name: str
    x: np.ndarray
    y: np.ndarray
    foreign: np.ndarray | None


def source(folder: Path, name: str, rng: np.random.Generator) -> Source:
    foreign = None
    if name == "digits":
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        x = x * (255 / 16)
    elif (file := folder / f"{_FILES.get(name, name.replace('pixels', 'sharp'))}.npz").exists():
        arrays = np.load(file)
        x = arrays["pixels" if name == "cifar10_pixels" else "x"]
        y = (arrays if "y" in arrays else np.load(folder / "cifar10.npz"))["y"][: len(x)]
    else:
        x, y = (np.load(folder / "tables.npz")[f"{name}_{part}"] for part in "xy")
    x = x.reshape(len(x), -1)
    if name in ("mnist", "digits"):
        foreign = _grey_photos(folder, _PICTURES[name])
    elif name in ("cifar100", "cifar10_sharp"):
        kept = y < (20 if name == "cifar100" else 6)
        x, y, foreign = x[kept], y[kept], x[~kept]
    rows = rng.permutation(len(x))[:ROWS]
    return Source(name, x[rows].astype(np.float32), y[rows].astype(np.int64), foreign)


def _grey_photos(folder: Path, size: tuple[int, int]) -> np.ndarray:
    from PIL import Image

    photos = np.load(folder / "cifar10_sharp.npz")["pixels"][:1000]
    return np.stack([np.ravel(Image.fromarray(one).convert("L").resize(size)) for one in photos])


def untouched(data: Source) -> Case:
    return Case(data.x, data.y, np.zeros(len(data.y), bool))


def with_copies(data: Source, kind: str, rng: np.random.Generator) -> Case:
    """``kind`` is "exact", "jpeg", or the noise to add as a percentage of each column's spread."""
    rows = rng.permutation(len(data.x))[: round(PLANTED * len(data.x))]
    copies = data.x[rows]
    if kind == "jpeg":
        copies = np.stack([_compressed(one, _PICTURES[data.name]) for one in copies])
    elif kind != "exact":
        copies = copies + int(kind) / 100 * data.x.std(0) * rng.standard_normal(copies.shape)
    case = _joined(data, copies, data.y[rows], rng)
    case.planted[rows] = True
    return case


def _compressed(row: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(row.reshape(*size, -1).squeeze().astype(np.uint8)).save(
        file, "JPEG", quality=40
    )
    return np.ravel(Image.open(file))


def with_junk(data: Source, kind: str, rng: np.random.Generator) -> Case:
    """``kind`` is "uniform" over each column's range, "shuffled" cells, "alike" or "foreign"."""
    size, (low, high) = round(PLANTED * len(data.x)), (data.x.min(0), data.x.max(0))
    junk = rng.uniform(low, high, (size, len(low)))
    if kind == "shuffled":
        junk = rng.permuted(data.x, axis=0)[:size]
    elif kind == "alike":  # as a placeholder picture is
        junk = junk[0] + 0.1 * (junk - junk[0])
    elif kind == "foreign":
        junk = rng.permutation(data.foreign)[:size]
    return _joined(data, junk, rng.choice(data.y, size), rng)


def _joined(data: Source, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Case:
    """Some rows take the label of a random other row, which keeps the sizes of the classes."""
    labels = np.concatenate([data.y, y])
    labels = np.where(rng.random(len(labels)) < NOISE, rng.permutation(labels), labels)
    planted = np.arange(len(labels)) >= len(data.y)
    return Case(np.concatenate([data.x, x], dtype=np.float32), labels, planted)


def kinds_of_copies(data: Source) -> list[str]:
    return ["exact", "1", "10", "25", *["jpeg"] * (data.name in _PICTURES)]


def kinds_of_junk(data: Source) -> list[str]:
    return ["uniform", "shuffled", "alike", *["foreign"] * (data.foreign is not None)]
