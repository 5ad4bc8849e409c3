"""Where the public sets are published, and their download."""

from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import torch


class Download(NamedTuple):
    url: str
    sha256: str

    def within(self, root: Path) -> Path:
        return root / self.url.rpartition("/")[2]

    def fetch(self, root: Path) -> None:
        """Download the file unless it is there. It gets its name only once its digest matches."""
        path = self.within(root)
        if path.exists():
            return
        root.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(self.url, str(path), hash_prefix=self.sha256)
        except (OSError, HTTPException, RuntimeError) as error:
            raise OSError(
                f"Could not download {self.url}: {error}. If you have the file, put it at {path}."
            ) from error


MNIST = Download(
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz",
    "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1",
)
CIFAR10 = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR100 = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
CIFAR10N = Download(
    "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/main/data/CIFAR-10_human.pt",
    "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310",
)
