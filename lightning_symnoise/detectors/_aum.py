"""Area under the margin (Pleiss, Zhang, Elenberg and Weinberger, 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_symnoise._capture import NetworkFactory, OptimizerFactory
from lightning_symnoise._maths import blend
from lightning_symnoise.detectors._base import mean_over
from lightning_symnoise.detectors._losses import row_losses
from lightning_symnoise.detectors._stages import Staged
from lightning_symnoise.detectors._types import Batch, Detection, Sweep


class AUM(Staged):
    """Flags rows whose mean margin in training is as low as that of rows made wrong on purpose.

    Each of two networks has an extra class, to which it moves its own threshold rows. So every
    row keeps its label in at least one of them.

    Args:
        percentile: Of the threshold rows' margins; a row below it is flagged.

    The other arguments are those of `Detector`.
    """

    def __init__(
        self,
        network: NetworkFactory,
        num_classes: int,
        *,
        seed: int | None = None,
        optimizer: OptimizerFactory | None = None,
        percentile: float = 99.0,
    ) -> None:
        if not 0 <= percentile <= 100:
            raise ValueError(f"percentile must be from 0 to 100, not {percentile}.")
        super().__init__(network, num_classes, seed=seed, optimizer=optimizer)
        self._percentile = percentile

    def build(self, network: NetworkFactory) -> Sequence[nn.Module]:
        return [network(self.num_classes + 1) for _ in range(2)]

    def start(self, rows: int) -> None:
        super().start(rows)
        share = torch.randperm(rows) // max(1, rows // (self.num_classes + 1))
        self.state["moved"] = torch.stack([share == 0, share == 1], 1)
        # Each network's sum of margins, and the visits: of all epochs, and of this one here.
        self.state.update(sums=torch.zeros(rows, 3).float(), fresh=torch.zeros(rows, 3).float())

    def loss(self, batch: Batch) -> Tensor:
        moved = self.state["moved"][batch.index] & (batch.labels >= 0)[:, None]
        losses, margins = [], []
        for number, logits in enumerate(batch.logits):
            labels = batch.labels.masked_fill(moved[:, number], self.num_classes)
            losses.append(mean_over(row_losses(logits, labels), batch))
            margins.append(_margins(logits.detach().float(), labels.clamp(min=0)))
        visits = torch.stack([*margins, torch.ones_like(margins[0])], 1)
        self.state["fresh"].index_add_(0, batch.index, visits)
        return torch.stack(losses).sum()

    def combine(self, logits: Sequence[Tensor]) -> Tensor:
        if logits[0].shape[1] <= self.num_classes:
            raise ValueError(
                f"AUM asked network for {self.num_classes + 1} outputs, one more than the classes, "
                f"but got {logits[0].shape[1]}. Size the last layer by network's argument."
            )
        return super().combine(logits)[:, : self.num_classes]

    def end_epoch(self, sweep: Sweep) -> None:
        self._advance(sweep)
        state, listed = self.state, (sweep.classes, sweep.probabilities)
        state["sums"] = state["sums"] + sweep.total(state["fresh"])
        state["fresh"] = torch.zeros_like(state["fresh"])
        if "classes" in state:
            listed = blend(
                (state["classes"], state["probabilities"]), listed, 1 / len(sweep.errors)
            )
        state["classes"], state["probabilities"] = listed

    def detect(self, sweep: Sweep) -> Detection:
        state = self.state
        areas = state["sums"][:, :2] / state["sums"][:, 2:].clamp(min=1)
        known = state["moved"] & (sweep.labels >= 0)[:, None]
        thresholds = [self._threshold(areas[known[:, n], n]) for n in range(2)]
        # A flag needs every network in which the row kept its label.
        above = (areas - torch.stack(thresholds)).masked_fill(state["moved"], -math.inf).amax(1)
        return Detection(
            flagged=above < 0,
            score=(-above).sigmoid(),
            classes=state["classes"],
            probabilities=state["probabilities"],
        )

    def _threshold(self, areas: Tensor) -> Tensor:
        return areas.quantile(self._percentile / 100) if len(areas) else areas.new_zeros(())


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    others = logits.scatter(1, labels[:, None], -math.inf)
    return logits.gather(1, labels[:, None])[:, 0] - others.amax(1)
