"""Negative label smoothing (Wei et al., 2022)."""

from torch import Tensor

from lightning_symnoise.detectors._base import NetworkFactory, OptimizerFactory, mean_over
from lightning_symnoise.detectors._rows import row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Sweep

_PACE, _DECAY = 0.3, 0.01


class NLS(Staged):
    """Cross-entropy at first, and then a target that is smoothed at a negative rate.

    Args:
        smoothing: That rate, 0 or less. By default, the one that cancels symmetric noise at the
            pool's noise rate. For the others, see `Detector`.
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
        rate, logits = self.state["smoothing"], batch.logits[0].float()
        uniform = logits.logsumexp(1) - logits.mean(1)
        return mean_over((1 - rate) * row_losses(logits, batch.labels) + rate * uniform, batch)

    def end_epoch(self, sweep: Sweep) -> None:
        rate = self._smoothing
        if rate is None and sweep.noise_rate is not None:
            redrawn = min(8 / 9, sweep.noise_rate * self.num_classes / max(1, self.num_classes - 1))
            rate = -redrawn / (1 - redrawn)  # -8 at the most, the strongest that the authors use
        self._advance(sweep, ready=rate is not None)
        if self._warm and rate is not None:
            self.state["smoothing"] = rate
            # The loss has no floor, so the steps must add up to a finite way.
            gone = self.state["done"] / self.state["stage"]
            self._set_pace(sweep.optimizer, _PACE * _DECAY**gone)
