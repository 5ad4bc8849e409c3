"""Trains a run in cached stretches, so that runs which begin alike share their beginning."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import lightning as L
import numpy as np
import torch
from _curves import Curves, PaperMLP
from _injection import Injection, InjectionDataModule
from safetensors.numpy import load_file
from safetensors.torch import save_file
from torch import Tensor

from lightning_symnoise import CRTCallback, PersistenceCallback

CACHE_VERSION = 1  # raise it after any change to what is trained or noted
STRETCH = 50


@dataclass(frozen=True)
class Run:
    """One training. ``per_sample`` adds each sample's losses and CRTCallback's verdicts."""

    rows: int
    epochs: int
    seed: int = 0
    injections: tuple[Injection, ...] = ()
    noise_rate: float = 0.0
    per_sample: bool = False

    def until(self, epoch: int) -> "Run":
        earlier = tuple(one for one in self.injections if one.epoch < epoch)
        return replace(self, epochs=epoch, injections=earlier)


class Trainings:
    """Runs on one dataset, kept in a folder of ``cache`` that is named by the data's digest."""

    def __init__(self, train: tuple[Tensor, Tensor], test: tuple[Tensor, Tensor], cache: Path):
        self._train, self._test, self.cache = train, test, cache
        digest = hashlib.sha256()
        for tensor in (*train, *test):
            digest.update(tensor.contiguous().numpy())
        self._folder = cache / f"v{CACHE_VERSION}-{digest.hexdigest()[:12]}"
        self._folder.mkdir(parents=True, exist_ok=True)

    def curves(self, run: Run) -> dict[str, np.ndarray]:
        """``[epochs]`` values by name, but ``test_accuracy`` has one for each stretch."""
        stops = {0, run.epochs}
        if not run.per_sample:
            stops.update(range(0, run.epochs, STRETCH))
            stops.update(one.epoch for one in run.injections if one.epoch < run.epochs)
        parts = []
        for start, stop in pairwise(sorted(stops)):
            path = self._path(run.until(stop), ".safetensors", start)
            if not path.exists():
                self._fit(run.until(stop), start, path)
            parts.append(load_file(path))
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def by_seed(self, run: Run, seeds: int) -> dict[str, np.ndarray]:
        """The same with a first axis of seeds, counted from 0."""
        each = [self.curves(replace(run, seed=seed)) for seed in range(seeds)]
        return {key: np.stack([curves[key] for curves in each]) for key in each[0]}

    def _path(self, run: Run, suffix: str, start: int | None = None) -> Path:
        name = hashlib.sha256(repr((run, start)).encode()).hexdigest()[:16]
        return self._folder / f"{name}{suffix}"

    def _fit(self, run: Run, start: int, path: Path) -> None:
        print(f"Training from epoch {start}: {run}", flush=True)
        inputs, labels = self._train
        chosen = torch.randperm(len(labels), generator=torch.Generator().manual_seed(run.seed))
        chosen = chosen[: 2 * run.rows]  # the same for every schedule, and enough for any
        data = InjectionDataModule(
            inputs[chosen],
            labels[chosen],
            run.rows,
            run.injections,
            noise_rate=run.noise_rate,
            seed=run.seed,
        )
        torch.manual_seed(run.seed)
        curves, crt = Curves(self._test, run.per_sample), CRTCallback(save_report=False)
        trainer = L.Trainer(
            max_epochs=run.epochs,
            callbacks=[PersistenceCallback(bias=True), curves, *([crt] if run.per_sample else [])],
            reload_dataloaders_every_n_epochs=1,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        resume = self._path(run.until(start), ".ckpt") if start else None
        trainer.fit(PaperMLP(inputs[0].numel()), data, ckpt_path=resume, weights_only=True)
        values = curves.stacked()
        if run.per_sample:
            values["wrong"] = data.train_set.tensors[1] != data.true_labels
            values["flagged"] = crt.report().flagged
        else:
            trainer.save_checkpoint(self._path(run, ".ckpt"))
        # The curves mark the stretch as done, so they come last and whole.
        save_file(values, draft := path.with_suffix(".part"))
        draft.replace(path)
