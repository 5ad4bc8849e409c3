"""Clothing1M (Xiao et al., 2015): images from shops, labelled by the text around them."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lightning_symnoise._datasets import open_image
from lightning_symnoise._embedding import IMAGE_ENCODERS, embed_images
from lightning_symnoise._files import atomic_write

CACHE_VERSION = 1
IMAGE_MODEL = IMAGE_ENCODERS.fast


@dataclass
class Listing:
    """The rows to train on, with their noisy labels. ``true_labels`` is -1 where nobody checked."""

    paths: list[str]
    labels: Tensor
    true_labels: Tensor
    classes: list[str]


@dataclass(eq=False)
class Pictures(Dataset[tuple[Tensor, Tensor]]):
    """Opens an image when it is drawn. The report and its page find ``paths`` and ``classes``."""

    paths: list[str]
    labels: Tensor
    classes: list[str]
    side: int

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        path = self.paths[index]
        try:
            picture = open_image(Path(path))
        except ValueError as error:
            raise OSError(f"The image {path} can't be read: {error}.") from error
        square = ImageOps.fit(picture, (self.side, self.side), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(square)).permute(2, 0, 1) / 255, self.labels[index]


class Clothing1MDataModule(LightningDataModule):
    """Every image that has a noisy label, under that label.

    Args:
        root: The folder with the list files and the images.
        side: An image's central square is scaled to this many pixels.
        batch_size: Rows in a batch.
        num_workers: Loader processes, which decode the images.
    """

    def __init__(
        self,
        root: str | Path = "data/clothing1m",
        *,
        side: int = 64,
        batch_size: int = 128,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        if side < 1:
            raise ValueError(f"Expected a side of 1 or more, but got {side}.")
        self._root, self._side = Path(root), side
        self.batch_size, self.num_workers = batch_size, num_workers

    @property
    def true_labels(self) -> Tensor:
        """The clean labels, for scoring, and -1 for a row that has none."""
        return self._listing.true_labels

    def setup(self, stage: str) -> None:
        _ = self._listing

    def train_dataloader(self) -> DataLoader:
        rows = self._listing
        return DataLoader(
            Pictures(rows.paths, rows.labels, rows.classes, self._side),
            batch_size=self.batch_size,
            shuffle=True,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
        )

    @cached_property
    def _listing(self) -> Listing:
        return read(self._root)


def read(folder: Path) -> Listing:
    """Reads the lists and makes sure that their images exist, without opening any."""
    folder = folder.expanduser()
    classes = [name for _, name in _lines(folder, "category_names_eng.txt")]
    noisy = _labels(folder, "noisy_label_kv.txt", len(classes))
    clean = _labels(folder, "clean_label_kv.txt", len(classes))
    listed = [key for _, key in _lines(folder, "noisy_train_key_list.txt")]
    if bare := next((key for key in listed if key not in noisy), None):
        raise OSError(f"noisy_train_key_list.txt lists {bare}, which noisy_label_kv.txt lacks.")
    # That list leaves out the images with both labels, and only those can be scored.
    keys = list(dict.fromkeys([*listed, *(key for key in noisy if key in clean)]))
    if not keys:
        raise OSError(f"The lists in {folder} name no image to train on.")
    labels = torch.tensor([noisy[key] for key in keys])
    true_labels = torch.tensor([clean.get(key, -1) for key in keys])
    return Listing(_paths(folder, keys), labels, true_labels, classes)


def embedded(folder: Path, cache: Path) -> tuple[Tensor, Tensor, Tensor]:
    """Standardised features, noisy labels and true labels, which are -1 where nobody checked.

    The package's cache lets an interrupted embedding go on, but opens every image to find its
    entry. So the finished array is kept too, in the folder ``cache``.
    """
    rows = read(folder)
    digest = hashlib.sha256(IMAGE_MODEL.encode())
    for path in rows.paths:
        file = os.stat(path)
        digest.update(f"{path} {file.st_size} {file.st_mtime_ns}\n".encode())
    kept = cache / f"clothing1m-v{CACHE_VERSION}-{digest.hexdigest()[:12]}.npy"
    if not kept.exists():
        vectors = embed_images([Path(path) for path in rows.paths], IMAGE_MODEL)
        if len(broken := np.flatnonzero(np.isnan(vectors[:, 0]))):
            raise OSError(
                f"{len(broken):,} of the images can't be read, such as {rows.paths[broken[0]]}."
            )
        with atomic_write(kept) as file:
            np.save(file, vectors)
    try:
        features = torch.from_numpy(np.load(kept))
    except (EOFError, ValueError) as error:
        raise OSError(f"{kept} is damaged. Delete it, and it is made again.") from error
    deviation, mean = torch.std_mean(features, dim=0, correction=0)
    deviation[deviation == 0] = 1
    return features.sub_(mean).div_(deviation), rows.labels, rows.true_labels


def _lines(folder: Path, name: str) -> Iterator[tuple[int, str]]:
    """A list's lines that are not blank, with their numbers."""
    places = [place / name for place in (folder, folder / "annotations")]
    if not (path := next(filter(Path.is_file, places), None)):
        raise FileNotFoundError(f"Found neither {places[0]} nor {places[1]}.")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError as error:
        raise OSError(f"{path} is not UTF-8 text.") from error
    return ((number, line) for number, line in enumerate(map(str.strip, lines), 1) if line)


def _labels(folder: Path, name: str, num_classes: int) -> dict[str, int]:
    known = {str(label): label for label in range(num_classes)}
    labels: dict[str, int] = {}
    for number, line in _lines(folder, name):
        *key, last = line.rsplit(maxsplit=1)
        if not key or last not in known:
            raise OSError(
                f"Expected a path and one of the {num_classes} classes' numbers in line {number} "
                f"of {name}, but got {line[:200]!r}."
            )
        if labels.setdefault(key[0], known[last]) != known[last]:
            raise OSError(f"Line {number} of {name} gives {key[0]} a second label.")
    return labels


def _paths(folder: Path, keys: list[str]) -> list[str]:
    # Keys start with images/, but the folders 0 to 9 are often unpacked beside the lists.
    absent = "" if (folder / "images").is_dir() else "images/"
    paths = [os.path.join(folder, key.removeprefix(absent)) for key in keys]
    if missing := [key for key, path in zip(keys, paths, strict=True) if not os.path.isfile(path)]:
        raise FileNotFoundError(
            f"{folder} lacks {len(missing):,} of the {len(keys):,} listed images, such as "
            f"{missing[0]}. Are all archives unpacked?"
        )
    return paths
