"""Datasets whose every sample says which row it is, for tests of what reports show."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from tests.runs import N, rows


class Folder(Dataset):
    """Like an ImageFolder. Row k's file is all of shade k, and its tensor shows nothing of that."""

    def __init__(self, n=N, root="images"):
        self.x, labels = rows(n)
        self.samples = [(f"{root}/{k}.png", int(label)) for k, label in enumerate(labels)]
        Path(root).mkdir(exist_ok=True)
        for k, (path, _) in enumerate(self.samples):
            Image.new("RGB", (6, 6), (k, k, k)).save(path)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.x[index], self.samples[index][1]


def shade(shown):
    """Of a `Picture`, or of the one among `Fields`."""
    return int(np.asarray(getattr(shown, "thumbnail", shown).image).max())
