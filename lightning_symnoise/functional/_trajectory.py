"""What a network thought of each sample, reduced to a few bytes an epoch."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

# Both limits survive the trip to float16, so a margin keeps its sign and stays finite.
_SMALLEST_MARGIN = 2.0**-14
_LARGEST = 1e4


def observe(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce ``[B, K]`` logits to each row's rival class, margin and loss, without a sync.

    The rival is the likeliest class other than the label, or -1 where the logits are not
    numbers. The margin is the label's logit minus the rival's, and is negative exactly where
    ``argmax`` is not the label. A negative label is a blank: its rival is the prediction.
    """
    logits = logits.float()
    blank = labels < 0
    column = labels.clamp(0, logits.shape[1] - 1)[:, None]
    own = logits.gather(1, column).masked_fill(blank[:, None], -torch.inf)
    hidden = torch.where(blank[:, None], logits[:, :1], -torch.inf)
    best, rivals = logits.scatter(1, column, hidden).max(1)
    margins = own[:, 0] - best
    lost = (margins < 0) | ((margins == 0) & (rivals < labels))
    margins = torch.where(lost, margins.clamp(max=-_SMALLEST_MARGIN), margins)
    total = logits.logsumexp(1)
    losses = (total - own[:, 0]).clamp(0, _LARGEST)
    return rivals.masked_fill(~total.isfinite(), -1), margins.clamp(-_LARGEST, _LARGEST), losses


def predicted(rivals: Tensor, margins: Tensor, labels: Tensor) -> Tensor:
    """The predicted classes behind what `observe` returned; -1 where there is no rival."""
    return torch.where((margins >= 0) & (rivals >= 0), labels.to(rivals.dtype), rivals)


@dataclass(frozen=True)
class Trajectory:
    """The kept epochs of one run, on the CPU.

    Attributes:
        labels: ``[N]`` int64; -1 for a blank label or a row that was never seen.
        epochs: ``[E]`` int64, rising. A long run is thinned, so there may be gaps.
        rivals: ``[E, N]``, the smallest signed integers that fit; -1 where a row was not seen.
        margins: ``[E, N]`` float16; see `observe`. Zero where a row was not seen.
        losses: ``[E, N]`` float16 cross-entropy of the label. Zero where a row was not seen.
        zero_loss_fractions: ``[E, K]`` float32, the paper's z.
    """

    labels: Tensor
    epochs: Tensor
    rivals: Tensor
    margins: Tensor
    losses: Tensor
    zero_loss_fractions: Tensor

    @property
    def num_classes(self) -> int:
        return self.zero_loss_fractions.shape[1]

    def predictions(self) -> Tensor:
        """``[E, N]`` predicted classes, -1 where a row was not seen."""
        return predicted(self.rivals, self.margins, self.labels)

    def readings(self) -> tuple[Tensor, Tensor, Tensor]:
        """Float32 copies ``[E, N]``: 1 where a labelled row was seen, its margin, and its loss.

        All three are zero elsewhere. Call it on a chunk of rows.
        """
        margins, losses = (x.to(torch.float32, copy=True) for x in (self.margins, self.losses))
        if self.rivals.numel() == 0 or min(self.rivals.amin(), self.labels.amin()) >= 0:
            return torch.ones_like(margins), margins, losses
        seen = self.rivals.float().clamp_(max=0).add_(1).mul_((self.labels >= 0).float())
        return seen, margins.nan_to_num_().mul_(seen), losses.nan_to_num_().mul_(seen)

    def between(self, start: int, stop: int) -> "Trajectory":
        """A view of the epochs numbered from ``start`` up to, but not including, ``stop``."""
        kept = slice(*torch.searchsorted(self.epochs, torch.tensor([start, stop])).tolist())
        return Trajectory(
            self.labels,
            self.epochs[kept],
            self.rivals[kept],
            self.margins[kept],
            self.losses[kept],
            self.zero_loss_fractions[kept],
        )

    def rows(self, rows: slice | Tensor) -> "Trajectory":
        """The same epochs for some of the rows."""
        return replace(
            self,
            labels=self.labels[rows],
            rivals=self.rivals[:, rows],
            margins=self.margins[:, rows],
            losses=self.losses[:, rows],
        )
