"""Train `audit`'s pool, and collect what it predicts for the rows that it held out."""

import logging
import math
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm.auto import tqdm

from lightning_symnoise._scoring.evidence import Predictions
from lightning_symnoise.data._features import MOST_COLUMNS
from lightning_symnoise.data._folds import deal
from lightning_symnoise.detectors._base import draw_seed
from lightning_symnoise.detectors._cross_fitted import FOLDS, CrossFitted
from lightning_symnoise.ensemble import HSTEnsemble

# Hidden widths and jitter. The first draws fine boundaries, and the second resists heavy noise.
MEMBERS = (((192, 96), 0.65), ((256,), 1.0))
_EPOCHS, _FEWEST_STEPS, _MOST_EPOCHS = 8, 500, 60


@dataclass(eq=False)
class _Rows(Dataset[dict[str, Tensor]]):
    columns: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.columns["labels"])

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {name: column[index] for name, column in self.columns.items()}

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Tensor]:
        rows = torch.as_tensor(indices)
        return {name: column.index_select(0, rows) for name, column in self.columns.items()}


def _collated(samples: Any) -> Any:
    return samples if isinstance(samples, dict) else torch.utils.data.default_collate(samples)


class _Progress(Callback):
    def __init__(self, bar: tqdm) -> None:
        self._bar = bar

    def on_train_batch_end(self, *_: Any) -> None:
        self._bar.update()


def schedule(rows: int) -> tuple[int, int]:
    """The batch size and the number of epochs."""
    size = min(max(rows // 32, 64), 512)
    return size, min(max(_EPOCHS, math.ceil(_FEWEST_STEPS * size / rows)), _MOST_EPOCHS)


def jitter_for(level: float, rows: int, columns: int) -> float:
    """Few rows are easily memorised, and few columns have no redundancy to see through noise."""
    return level * min((50_000 / rows) ** 0.25, 2.5) * math.sqrt(columns / MOST_COLUMNS)


def held_out(
    features: Tensor, labels: Tensor, unit: Tensor, num_classes: int, progress: bool
) -> list[Predictions]:
    """Each member's predictions. Draws from torch's global stream."""
    rows, width = features.shape
    size, epochs = schedule(rows)
    folds = torch.stack([deal(unit, labels, FOLDS) for _ in MEMBERS], 1)
    data = _Rows({"features": features, "folds": folds, "labels": labels})
    loader = DataLoader(data, batch_size=size, shuffle=True, collate_fn=_collated)
    steps = epochs * len(loader)
    members = [
        CrossFitted(
            (width, *hidden, num_classes),
            column,
            jitter=jitter_for(level, rows, width),
            steps=steps,
            size=size,
            seed=draw_seed(),
        )
        for column, (hidden, level) in enumerate(MEMBERS)
    ]
    pool = HSTEnsemble(members, noise_rate=0.0, batched=False, save_report=False)
    pool._outputs.wants_curves = False
    bar = tqdm(total=steps, desc="audit", leave=False, disable=not progress)
    with bar, _quiet(), _interruptible():
        Trainer(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            devices=1,
            plugins=[LightningEnvironment()],  # a cluster job's own ranks are not ours
            max_epochs=epochs,
            callbacks=[_Progress(bar)],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(pool, loader)
    beliefs = zip(pool._pool.beliefs(), members, strict=True)
    return [Predictions(belief, member.state["own"].cpu()) for belief, member in beliefs]


@contextmanager
def _interruptible() -> Iterator[None]:
    """At Ctrl-C, Lightning would ignore further ones and end the user's process."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as end:
        if not isinstance(end.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise end.__context__ from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning's advice is about a Trainer that the user cannot change."""
    # It speaks through the logger of whichever of its packages was imported last.
    names = "lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning[.]")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
