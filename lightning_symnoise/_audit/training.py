"""Train `audit`'s networks, and collect their out-of-fold predictions."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from lightning_symnoise._audit.cross_fitted import FOLDS, CrossFitted
from lightning_symnoise._audit.folds import deal
from lightning_symnoise._datasets import MOST_COLUMNS
from lightning_symnoise._maths import draw_seed
from lightning_symnoise._scoring import Predictions

# Hidden widths and jitter. The first draws fine boundaries, and the second resists heavy noise.
MEMBERS = (((192, 96), 0.65), ((256,), 1.0))
_EPOCHS, _FEWEST_STEPS, _MOST_EPOCHS = 8, 500, 60


def schedule(rows: int) -> tuple[int, int]:
    """The batch size and the number of epochs."""
    size = min(max(rows // 32, 64), 512)
    return size, min(max(_EPOCHS, math.ceil(_FEWEST_STEPS * size / rows)), _MOST_EPOCHS)


def jitter_for(level: float, rows: int, columns: int) -> float:
    """Few rows are easily memorised, and few columns have no redundancy to see through noise."""
    return level * min((50_000 / rows) ** 0.25, 2.5) * math.sqrt(columns / MOST_COLUMNS)


def held_out(
    features: Tensor,
    labels: Tensor,
    unit: Tensor,
    num_classes: int,
    progress: bool,
    device: torch.device,
) -> list[Predictions]:
    """Each member's predictions. Draws from torch's global stream."""
    rows, width = features.shape
    size, epochs = schedule(rows)
    folds = [deal(unit, labels, FOLDS) for _ in MEMBERS]
    batches: Any = DataLoader(range(rows), size, shuffle=True)  # type: ignore[arg-type]
    steps = epochs * len(batches)
    features, labels = features.to(device), labels.to(device)
    members = [
        CrossFitted(
            (width, *hidden, num_classes),
            fold.to(device),
            jitter=jitter_for(level, rows, width),
            steps=steps,
            size=size,
            seed=draw_seed(),
        )
        for fold, (hidden, level) in zip(folds, MEMBERS, strict=True)
    ]
    with tqdm(total=steps, desc="audit", leave=False, disable=None if progress else True) as bar:
        for epoch in range(epochs):
            for number, index in enumerate(torch.cat(list(batches)).to(device).split(size)):
                inputs, given = features.index_select(0, index), labels[index]
                for member in members:
                    member.step(inputs, given, index, (number, epoch, 0))
                bar.update()
            found = [member.end_epoch(features, labels) for member in members]
    return found
