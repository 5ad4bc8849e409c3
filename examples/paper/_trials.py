"""The trainings behind the tables and Figure 5. Each runs once, and is kept in a cache.

Every member of an ensemble trains by itself. So the four ensembles share their eight common
members, a substrate's first member is also its run alone, and each member's cost is known.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L
import torch
from _sets import Task
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback, HSTEnsemble, detectors
from lightning_symnoise._files import atomic_write
from lightning_symnoise._state import CallbackState, EnsembleState
from lightning_symnoise.data._rows import Rows, collate
from lightning_symnoise.models import MLP, Classifier

SUBSTRATES = {
    "NLS": "NLS",
    "NoiseGPT": "NoiseGPTStandIn",
    "PLS-LSA+": "PLSLSA",
    "Delora": "FeatureDelora",
}
COMMON = ("ConfidentLearning", "AUM", "DivideMix", "CoTeaching")
BATCH_SIZE, LEARNING_RATE = 512, 2e-3
EPOCHS, FULL_SIZE, MOST_EPOCHS = 16, 50_000, 100
FIRST_EPOCHS, FIRST_RATE, STEP = 4, 1e-2, 1.1  # of Figure 5's ever longer, ever slower runs
CACHE_VERSION = 1  # raise it after any change to what is trained

log = logging.getLogger("paper")


class NotMeasuredError(Exception):
    """A training is neither cached nor asked for."""


@dataclass(frozen=True)
class Trial:
    """One seed on one task. ``epochs`` is the most that a member gets."""

    task: Task
    seed: int
    epochs: int
    cache: Path
    train: bool

    def only_cached(self) -> "Trial":
        return replace(self, train=False)

    def member(self, family: str, copy: int, oracle: bool = False) -> dict[str, Any]:
        """The state of an ensemble of one, and of the callback on a substrate's first copy.

        The first NLS estimates the noise rate for all the others, as in `from_paper`.
        """

        def training() -> dict[str, Any]:
            rate = self.task.true_rate if oracle else None
            if not oracle and (family, copy) != ("NLS", 0):
                rate = self.member("NLS", 0)["pool"]["noise_rate"]
            torch.manual_seed(hash((self.seed, copy, *family.encode())) % 2**31)
            detector = getattr(detectors, family)(
                self._network, self.task.num_classes, optimizer=_adam(LEARNING_RATE)
            )
            pool = HSTEnsemble([detector], rate, max_member_epochs=self.epochs, save_report=False)
            watched = family not in COMMON and copy == 0 and not oracle
            return self._fit(pool, self.epochs, watched)

        name = f"{family}{copy}{'-oracle' * oracle}-epochs{self.epochs}"
        return self._cached(name, training)

    def members(self, substrate: str, oracle: bool = False) -> list[dict[str, Any]]:
        """The ten of C.1, one of each family before the second of any."""
        families = SUBSTRATES[substrate], *COMMON
        return [self.member(family, copy, oracle) for copy in (0, 1) for family in families]

    def seeds(self) -> EnsembleState:
        """Table 8's ensemble: ten seeds of plain cross-entropy."""

        def training() -> dict[str, Any]:
            torch.manual_seed(self.seed)
            pool = HSTEnsemble.from_seeds(
                self._network,
                self.task.num_classes,
                optimizer=_adam(LEARNING_RATE),
                max_member_epochs=self.epochs,
                save_report=False,
            )
            return self._fit(pool, self.epochs, watched=False)

        return EnsembleState.from_state(
            self._cached(f"seeds-epochs{self.epochs}", training)["pool"]
        )

    def refined(self, step: int) -> dict[str, Any]:
        """A watched run of plain cross-entropy, 1.1 times longer and slower for each step."""

        def training() -> dict[str, Any]:
            torch.manual_seed(self.seed)
            optimizer = _adam(FIRST_RATE / STEP**step)
            model = Classifier(self._network, self.task.num_classes, optimizer=optimizer)
            return self._fit(model, epochs_at(step), watched=True)

        return self._cached(f"step{step}", training)

    def _network(self, outputs: int) -> MLP:
        return MLP(outputs, in_features=self.task.features.shape[1])

    def _fit(self, module: L.LightningModule, epochs: int, watched: bool) -> dict[str, Any]:
        task, crt = self.task, CRTCallback(save_report=False)
        rows = Rows(task.features, task.labels, [str(c) for c in range(task.num_classes)])
        trainer = L.Trainer(
            devices=1,
            max_epochs=epochs,
            callbacks=[crt] if watched else [],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        # On a CPU, time spent waiting for other programs is not the method's cost.
        clock = time.process_time if trainer.strategy.root_device.type == "cpu" else time.time
        start = clock()
        trainer.fit(module, DataLoader(rows, BATCH_SIZE, shuffle=True, collate_fn=collate))
        return {
            "seconds": clock() - start,
            "pool": module.get_extra_state()["pool"] if isinstance(module, HSTEnsemble) else None,
            "run": crt.state_dict() if watched else None,
        }

    def _cached(self, name: str, training: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.cache / f"v{CACHE_VERSION}-{self.task.digest}" / f"seed{self.seed}-{name}.pt"
        if not path.exists():
            if not self.train:
                raise NotMeasuredError
            result = training()
            with atomic_write(path) as file:
                torch.save(result, file)
            log.info("Trained %s in %.0f s", path.stem, result["seconds"])
        return torch.load(path, weights_only=True, mmap=True)


def usual_epochs(task: Task) -> int:
    """A small set has few steps in an epoch, so it gets more epochs."""
    return min(MOST_EPOCHS, round(EPOCHS * max(1, FULL_SIZE / len(task.labels))))


def epochs_at(step: int) -> int:
    return round(FIRST_EPOCHS * STEP**step)


def joined(members: list[dict[str, Any]]) -> EnsembleState:
    pools = [EnsembleState.from_state(member["pool"]) for member in members]
    return replace(
        pools[0],
        members=[pool.members[0] for pool in pools],
        epochs=max(pool.epochs for pool in pools),
        estimated=True,
    )


def watched_run(training: dict[str, Any]) -> CallbackState:
    return CallbackState.from_state(training["run"])


def _adam(rate: float) -> Callable[..., torch.optim.Adam]:
    return partial(torch.optim.Adam, lr=rate, fused=True)
