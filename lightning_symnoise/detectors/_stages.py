"""The warm-up that the methods share, and the stage of their own that follows it."""

import math

from torch.optim import Optimizer

from lightning_symnoise.detectors._base import Detector
from lightning_symnoise.detectors._types import Sweep

_LEVEL = 0.02  # accuracy that grows by less than this share in an epoch has levelled off
_FEWEST_STEPS = 28  # over fewer, chance hides the gain, so short epochs are judged together
_SHORTEST_STAGE = 8


def has_learnt(sweep: Sweep) -> bool:
    """Whether the quick gains of learning are over, so that what comes next is memorising."""
    errors, labels = sweep.errors, sweep.labels[sweep.labels >= 0]
    if len(errors) >= min(sweep.max_epochs // 2, 30) or not len(labels):
        return True
    # A network that still answers with the largest class is level too, but has learnt nothing.
    guessing = 1 - int(labels.bincount().max()) / len(labels)
    error, noise = errors[-1], sweep.noise_rate or 0.0
    if error > 0.85 * guessing + 0.15 * noise and 1 - error < 2 * (1 - guessing):
        return False
    if error <= noise:
        return True
    span = max(1, math.ceil(_FEWEST_STEPS / sweep.steps))
    return len(errors) > span and min(errors[:-span]) - min(errors[-span:]) < _LEVEL * (1 - error)


class Staged(Detector):
    """A detector whose own stage follows a warm-up, and lasts in proportion to it.

    A network that needed many epochs to learn needs many to profit from the method too.
    """

    def start(self, rows: int) -> None:
        self.state.update(warm_up=0, stage=0, done=0, pace=1.0)

    @property
    def _warm(self) -> bool:
        return bool(self.state["warm_up"])

    @property
    def _progress(self) -> float:
        """The share of its own stage that has run."""
        return min(1.0, self.state["done"] / self.state["stage"]) if self._warm else 0.0

    def _advance(self, sweep: Sweep, ready: bool = True) -> None:
        epochs = len(sweep.errors)
        # With no epoch left the stage could not run, and a resumed run may yet warm up properly.
        if not self._warm and ready and epochs < sweep.max_epochs and has_learnt(sweep):
            self.state["warm_up"] = epochs
        if self._warm:
            warm_up = self.state["warm_up"]
            stage = min(max(_SHORTEST_STAGE, 4 * warm_up), sweep.max_epochs - warm_up)
            self.state.update(stage=max(1, stage), done=epochs - warm_up)

    def _slow_down(self, optimizer: Optimizer) -> None:
        """Lower the learning rate to a tenth over the second half of the stage."""
        self._set_pace(optimizer, min(1.0, max(0.1, 2 * (1 - self._progress))))

    def _set_pace(self, optimizer: Optimizer, pace: float) -> None:
        """Set the learning rate to this share of the first."""
        self.state["pace"] = pace
        for group in optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * pace

    def optimizer(self) -> Optimizer:
        optimizer = super().optimizer()
        if "pace" in self.state:  # a further fit makes a new optimiser
            self._set_pace(optimizer, self.state["pace"])
        return optimizer

    def may_stop(self) -> bool:
        return self._progress >= 1
