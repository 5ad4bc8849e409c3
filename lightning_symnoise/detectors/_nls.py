"""Negative label smoothing (Wei et al., 2022)."""

import math

from torch import Tensor

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise.detectors._base import mean_over
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Sweep


class NLS(Staged):
    """Cross-entropy at first, and then a target that is smoothed at a negative rate.

    Args:
        smoothing: That rate, 0 or less. By default, the one that cancels symmetric noise at the
            ensemble's noise rate.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        smoothing: float | None = None,
    ) -> None:
        if smoothing is not None and not smoothing <= 0:
            raise ValueError(f"smoothing must be 0 or less, not {smoothing}.")
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._smoothing = smoothing

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state["smoothing"] = 0.0

    def loss(self, batch: Batch) -> Tensor:
        # Written out, because torch's own label_smoothing ignores a negative rate.
        rate, logs = self.state["smoothing"], batch.logits[0].float().log_softmax(1)
        if rate:
            # Without a floor the loss is unbounded, and safe only at a rate too small to learn.
            # This one is the chance of a label by noise alone, at the noise that the rate cancels.
            floor = -rate / (1 - rate) / self.num_classes
            logs = logs.logaddexp(logs.new_full((), math.log(floor)))
        own = logs.gather(1, batch.labels.clamp(min=0)[:, None])[:, 0]
        return mean_over(-(1 - rate) * own - rate * logs.mean(1), batch)

    def end_epoch(self, sweep: Sweep) -> None:
        rate = self._smoothing
        if rate is None and sweep.noise_rate is not None:
            redrawn = min(8 / 9, sweep.noise_rate * self.num_classes / max(1, self.num_classes - 1))
            rate = -redrawn / (1 - redrawn)  # -8 at the most, the strongest that the authors use
        self._advance(sweep, ready=rate is not None)
        if self._warm and rate is not None:
            self.state["smoothing"] = rate
            self._slow_down(sweep.optimizer)
