"""Reads the binary releases of CIFAR, which need no pickle, and the labels of CIFAR-10N."""

import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.data._rows import Rows, Splits

_IMAGE = (3, 32, 32)


class Layout(NamedTuple):
    """A record is ``label_bytes`` bytes, of which the last is the class, and then an image."""

    folder: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int


CIFAR10 = Layout(
    "cifar-10-batches-bin",
    tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    "test_batch.bin",
    "batches.meta.txt",
    1,
)
CIFAR100 = Layout("cifar-100-binary", ("train.bin",), "test.bin", "fine_label_names.txt", 2)


def read_cifar(path: Path, layout: Layout) -> Splits:
    """``path`` is the archive, or the folder that it unpacks to."""
    files = _contents(path, [*layout.train, layout.test, layout.names])
    classes = files[layout.names].decode().split()
    width = layout.label_bytes + int(np.prod(_IMAGE))

    def rows(*names: str) -> Rows:
        for name in names:
            if not files[name] or len(files[name]) % width:
                raise ValueError(f"{name} in {path} is not made of records of {width} bytes.")
        records = torch.frombuffer(
            bytearray().join(files.pop(name) for name in names), dtype=torch.uint8
        ).view(-1, width)
        images = records[:, layout.label_bytes :].unflatten(1, _IMAGE)
        return Rows(images, records[:, layout.label_bytes - 1].long(), classes, 1 / 255)

    return Splits(rows(*layout.train), rows(layout.test))


def read_human_labels(path: Path, key: str, clean: Tensor) -> Tensor:
    """One set of CIFAR-10N's labels, checked to be in the order of the ``clean`` ones."""
    # The file is a pickled dict of NumPy arrays. torch's restricted unpickler is allowed what
    # arrays of numbers are made of, under the names of both NumPy 1 and 2, and nothing else.
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [
        (rebuild, "numpy.core.multiarray._reconstruct"),
        (rebuild, "numpy._core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"]},
    ]
    try:
        with torch.serialization.safe_globals(allowed):
            sets = torch.load(path, weights_only=True)
        human, published = (torch.as_tensor(sets[name]).long() for name in (key, "clean_label"))
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise ValueError(
            f"{path} is not CIFAR-10N's file of labels. Remove it, and it is downloaded again."
        ) from error
    if not torch.equal(published, clean):
        raise ValueError(f"The labels in {path} are not in the order of the CIFAR-10 images.")
    return human


def _contents(path: Path, names: list[str]) -> dict[str, bytes]:
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in names}
    files = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in names and (file := archive.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged. Remove it, and it is downloaded again.") from error
    if missing := [name for name in names if name not in files]:
        raise ValueError(f"{path} lacks {missing[0]}, so it is not CIFAR's binary version.")
    return files
