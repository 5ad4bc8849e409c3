"""One data module for each source."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch

from lightning_symnoise.data import _cifar
from lightning_symnoise.data import _downloads as _sources
from lightning_symnoise.data._base import ArrayDataModule
from lightning_symnoise.data._npz import read_npz
from lightning_symnoise.data._rows import Rows, Splits

_HUMAN_LABELS = {
    "aggregate": "aggre_label",
    "random1": "random_label1",
    "random2": "random_label2",
    "random3": "random_label3",
    "worst": "worse_label",
}


class DigitsDataModule(ArrayDataModule):
    """The 1,797 digits of 8 x 8 pixels that come with scikit-learn (Alpaydin and Kaynak)."""

    _usual_map = "mnist"

    def _read(self) -> Splits:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = torch.tensor(digits.images, dtype=torch.uint8)[:, None]
        labels = torch.tensor(digits.target, dtype=torch.long)
        return Splits(Rows(images, labels, [str(name) for name in digits.target_names], 1 / 16))


class MNISTDataModule(ArrayDataModule):
    """MNIST (LeCun, Cortes and Burges).

    Args:
        root: The folder that holds ``mnist.npz``, or into which it is downloaded.
    """

    _usual_map = "mnist"

    def __init__(self, root: str | Path = "data", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._root = Path(root).expanduser()

    def prepare_data(self) -> None:
        _sources.MNIST.fetch(self._root)

    def _read(self) -> Splits:
        return read_npz(_sources.MNIST.within(self._root))


class CIFAR10DataModule(ArrayDataModule):
    """CIFAR-10 (Krizhevsky).

    Args:
        root: The folder that holds the binary version, packed or not, or into which it is
            downloaded.
    """

    _usual_map = "cifar10"

    def __init__(self, root: str | Path = "data", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._root = Path(root).expanduser()

    def prepare_data(self) -> None:
        _cifar_path(self._root, _sources.CIFAR10, _cifar.CIFAR10)

    def _read(self) -> Splits:
        path = _cifar_path(self._root, _sources.CIFAR10, _cifar.CIFAR10)
        return _cifar.read_cifar(path, _cifar.CIFAR10)


class CIFAR10NDataModule(ArrayDataModule):
    """CIFAR-10 with crowd workers' labels (Wei et al., 2022; CC BY-NC 4.0).

    Args:
        root: The folder that holds CIFAR-10's binary version and ``CIFAR-10_human.pt``, or into
            which they are downloaded.
        labels: Each image has three answers: take their majority, one of them, or a wrong
            one wherever there is one.
    """

    _usual_map = "cifar10"

    def __init__(
        self,
        root: str | Path = "data",
        *,
        labels: Literal["aggregate", "random1", "random2", "random3", "worst"] = "aggregate",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if labels not in _HUMAN_LABELS:
            raise ValueError(f"Expected labels among {list(_HUMAN_LABELS)}, but got {labels!r}.")
        self._root, self._key = Path(root).expanduser(), _HUMAN_LABELS[labels]

    def prepare_data(self) -> None:
        _sources.CIFAR10N.fetch(self._root)
        _cifar_path(self._root, _sources.CIFAR10, _cifar.CIFAR10)

    def _read(self) -> Splits:
        path = _cifar_path(self._root, _sources.CIFAR10, _cifar.CIFAR10)
        splits = _cifar.read_cifar(path, _cifar.CIFAR10)
        clean = splits.train.labels
        human = _cifar.read_human_labels(_sources.CIFAR10N.within(self._root), self._key, clean)
        return Splits(replace(splits.train, labels=human), splits.test, clean)


class CIFAR100DataModule(ArrayDataModule):
    """CIFAR-100 with its fine labels (Krizhevsky).

    Args:
        root: The folder that holds the binary version, packed or not, or into which it is
            downloaded.
    """

    _usual_map = "cifar100"

    def __init__(self, root: str | Path = "data", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._root = Path(root).expanduser()

    def prepare_data(self) -> None:
        _cifar_path(self._root, _sources.CIFAR100, _cifar.CIFAR100)

    def _read(self) -> Splits:
        path = _cifar_path(self._root, _sources.CIFAR100, _cifar.CIFAR100)
        return _cifar.read_cifar(path, _cifar.CIFAR100)


class NPZDataModule(ArrayDataModule):
    """Features and labels from a file written by ``numpy.savez``.

    Args:
        path: The file.
        feature_key: The array of features; ``x`` or another usual name by default.
        label_key: The labels to train on; ``y`` or another usual name by default.
        true_label_key: Labels known to be right, which only score the result.
        standardize: Bring each feature to mean 0 and deviation 1, as raw tables need.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        feature_key: str | None = None,
        label_key: str | None = None,
        true_label_key: str | None = None,
        standardize: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._path = Path(path).expanduser()
        self._keys = feature_key, label_key, true_label_key
        self._standardize = standardize

    def _read(self) -> Splits:
        splits = read_npz(self._path, *self._keys)
        if self._standardize:
            deviation, mean = torch.std_mean(splits.train[:][0], dim=0, correction=0)
            deviation[deviation == 0] = 1
            for rows in filter(None, (splits.train, splits.test)):
                rows.scale, rows.shift = rows.scale / deviation, -mean / deviation
        return splits


def _cifar_path(root: Path, download: _sources.Download, layout: _cifar.Layout) -> Path:
    """The unpacked folder if there is one, or else the archive, downloaded if need be."""
    if (root / layout.folder).is_dir():
        return root / layout.folder
    download.fetch(root)
    return download.within(root)
