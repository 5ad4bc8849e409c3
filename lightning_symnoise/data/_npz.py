"""Reads features and labels from an ``.npz`` file, without unpickling anything."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from torch import Tensor

from lightning_symnoise._datasets import CLASS_KEYS, FEATURE_KEYS, read_array
from lightning_symnoise.data._labels import as_text, encode_labels
from lightning_symnoise.data._rows import Rows, Splits

_LABELS = (
    *("y", "y_train", "train_y", "train_labels"),
    *("labels", "label", "targets", "target", "arr_1"),
)
_TEST_FEATURES = ("x_test", "test_x", "test_images")
_TEST_LABELS = ("y_test", "test_y", "test_labels")


def read_npz(
    path: Path,
    feature_key: str | None = None,
    label_key: str | None = None,
    true_label_key: str | None = None,
) -> Splits:
    with path.open("rb") as file:
        try:
            with NpzFile(file) as archive:
                return _read(archive, feature_key, label_key, true_label_key)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{path} is damaged, or was not written by numpy.savez.") from error
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


def _read(
    archive: NpzFile, feature_key: str | None, label_key: str | None, true_label_key: str | None
) -> Splits:
    x = _require(archive, [feature_key] if feature_key else FEATURE_KEYS, "feature_key")
    y = _require(archive, [label_key] if label_key else _LABELS, "label_key")
    truth = _require(archive, [true_label_key], "true_label_key") if true_label_key else None
    x_test, y_test = _find(archive, _TEST_FEATURES), _find(archive, _TEST_LABELS)
    # Test rows and a scale describe the usual features, not some other array of the file.
    usual = x.lower() in FEATURE_KEYS
    if not (usual and x_test):
        y_test = None
    scale_key = _find(archive, ["x_scale" if usual else f"{x}_scale"])
    classes_key = _find(archive, CLASS_KEYS)

    labels, classes = encode_labels(
        {key: read_array(archive, key) for key in (y, truth, y_test) if key},
        as_text(read_array(archive, classes_key)) if classes_key else None,
    )
    if (count := len(labels[y][labels[y] >= 0].unique())) < 2:
        raise ValueError(f"Expected at least 2 classes in {y!r}, but found {count}.")

    def rows(features: str, label_keys: Sequence[str]) -> Rows:
        stored, scale = _features(archive, features, scale_key)
        for key in label_keys:
            if len(labels[key]) != len(stored):
                raise ValueError(
                    f"{features!r} has {len(stored)} rows, but {key!r} has {len(labels[key])}."
                )
        return Rows(stored, labels[label_keys[0]], classes, scale)

    train = rows(x, [y, truth or y])
    test = rows(x_test, [y_test]) if x_test and y_test else None
    if test is not None and test.stored.shape[1:] != train.stored.shape[1:]:
        raise ValueError(f"The rows of {x!r} and {x_test!r} differ in shape.")
    return Splits(train, test, labels[truth] if truth else None)


def _find(archive: NpzFile, names: Sequence[str]) -> str | None:
    if names[0] in archive.files:
        return names[0]
    keys = [key for key in archive.files if key.lower() == names[0].lower()]
    keys = keys or [key for key in archive.files if key.lower() in names]
    if len(keys) > 1:
        raise ValueError(
            f"Any of {keys} could serve as {names[0]!r}. Choose with feature_key or label_key, "
            "or save only one."
        )
    return keys[0] if keys else None


def _require(archive: NpzFile, names: Sequence[str], option: str) -> str:
    if key := _find(archive, names):
        return key
    raise ValueError(f"There is no array {names[0]!r}. Set {option} to one of {archive.files}.")


def _features(archive: NpzFile, key: str, scale_key: str | None) -> tuple[Tensor, Tensor | float]:
    array = read_array(archive, key)
    if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
        raise ValueError(
            f"Expected rows of numbers in {key!r}, but got {array.dtype} {list(array.shape)}."
        )
    if array.ndim == 1:
        array = array[:, None]
    images = array.dtype == np.uint8 and array.ndim in (3, 4)
    scale = (
        np.float32(1 / 255 if images else 1) if not scale_key else read_array(archive, scale_key)
    )
    try:
        scales = np.broadcast_to(scale.astype(np.float32), array.shape[1:])[None]
    except ValueError as error:
        raise ValueError(
            f"{scale_key!r} must be one number, or one for each column of {key!r}."
        ) from error
    if images:
        array, scales = _channels_first(array), _channels_first(scales)
    if array.dtype not in (np.uint8, np.int8):
        array = array.astype(np.float32, copy=False)
        if not (finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
            raise ValueError(
                f"{key!r} has NaN or infinite values in {(~finite).sum()} of its rows, first in "
                f"row {finite.argmin()}. Fill them in or drop those rows."
            )
    return torch.from_numpy(np.ascontiguousarray(array)), torch.from_numpy(scales[0].copy())


def _channels_first(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        return images[:, None]
    last = images.shape[3] <= 4 < images.shape[1]
    return images.transpose(0, 3, 1, 2) if last else images
