"""Co-teaching (Han et al., 2018)."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise.detectors._losses import mean_where, row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep


class CoTeaching(Staged):
    """Two networks, each trained on the rows of a batch that have the smallest loss in the other.

    Args:
        forget_rate: The share of a batch that is dropped in the end, and of the rows that is
            flagged. By default, the ensemble's noise rate.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        forget_rate: float | None = None,
    ) -> None:
        if forget_rate is not None and not 0 <= forget_rate < 1:
            raise ValueError(f"forget_rate must be a share from 0 to below 1, not {forget_rate}.")
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._forget_rate = forget_rate

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [network(self.num_classes) for _ in range(2)]

    def start(self, rows: int) -> None:
        super().start(rows)
        self.state["forget"] = 0.0

    def loss(self, batch: Batch) -> Tensor:
        labelled = batch.labels >= 0
        losses = torch.stack([row_losses(logits, batch.labels) for logits in batch.logits])
        ranks = losses.detach().masked_fill(~labelled, math.inf).argsort(1).argsort(1)
        # Rounded up, so that a batch of one is not dropped whole.
        picked = ranks < (1 - self.state["forget"]) * labelled.sum() - 1e-3
        return mean_where(losses[0], picked[1]) + mean_where(losses[1], picked[0])

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        first, second = (row_losses(logits, batch.labels) for logits in batch.logits)
        return {"loss": (first + second) / 2}

    def end_epoch(self, sweep: Sweep) -> None:
        rate = self._rate(sweep)
        self._advance(sweep, ready=rate is not None)
        if self._warm and rate is not None:
            ramp = (self.state["done"] + 1) / max(1, self.state["stage"] // 4)
            self.state["forget"] = rate * min(1.0, ramp)
            self._slow_down(sweep.optimizer)

    def detect(self, sweep: Sweep) -> Detection:
        rate, labelled, losses = self._rate(sweep), sweep.labels >= 0, sweep.measured["loss"]
        flagged = sweep.classes[:, 0] != sweep.labels
        if rate is not None:
            worst = losses.masked_fill(~labelled, -1).topk(round(rate * int(labelled.sum())))
            flagged = torch.zeros_like(labelled).index_fill_(0, worst.indices, True)
        return Detection(flagged=flagged, score=-torch.expm1(-losses))

    def _rate(self, sweep: Sweep) -> float | None:
        return sweep.noise_rate if self._forget_rate is None else self._forget_rate
