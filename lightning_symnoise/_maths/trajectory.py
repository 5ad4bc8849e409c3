"""What a network thought of each sample, reduced to a few bytes an epoch."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# Both limits survive the trip to float16, so a margin keeps its sign and stays finite.
_SMALLEST_MARGIN = 2.0**-14
_LARGEST = 1e4
_FEW_CLASSES, _MANY_CLASSES, _BLOCK, _CELLS_IN_CACHE = 16, 256, 64, 1 << 20


def observe(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Reduce ``[B, K]`` logits to each row's best other class, margin and loss, without a sync.

    The best other class is the likeliest class other than the label, or -1 where the logits are not
    numbers. The margin is the label's logit minus the best other class's, and is negative exactly
    where ``argmax`` is not the label. An unlabelled row's best other class is its prediction.
    """
    logits = logits.float()
    unlabelled = labels < 0
    column = labels.clamp(0, logits.shape[1] - 1)[:, None]
    own = logits.gather(1, column).masked_fill(unlabelled[:, None], -torch.inf)
    hidden = torch.where(unlabelled[:, None], logits[:, :1], -torch.inf)
    if logits.is_cpu and logits.shape[1] >= _MANY_CLASSES and len(logits):
        best, best_other, others = _among_many(logits, column, hidden)
        total = others.logaddexp(own[:, 0])
    else:
        best, best_other = logits.scatter(1, column, hidden).max(1)
        few = logits.is_cpu and logits.shape[1] < _FEW_CLASSES  # too short for vector instructions
        total = logits.T.contiguous().logsumexp(0) if few else logits.logsumexp(1)
    margins = own[:, 0] - best
    lost = (margins < 0) | ((margins == 0) & (best_other < labels))
    margins = torch.where(lost, margins.clamp(max=-_SMALLEST_MARGIN), margins)
    losses = (total - own[:, 0]).clamp(0, _LARGEST)
    return best_other.masked_fill(~total.isfinite(), -1), margins.clamp(-_LARGEST, _LARGEST), losses


def _among_many(logits: Tensor, column: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    """Each row's max, argmax and logsumexp once ``hidden`` is in its ``column``.

    On a CPU, ``max`` with indices takes ten times as long as ``amax``, so it only searches the
    block that holds the largest value. ``exp2`` takes half as long as ``exp``.
    """
    step, last = max(_CELLS_IN_CACHE // logits.shape[1], 1), logits.shape[1] - _BLOCK
    scratch, parts = logits.new_empty(logits[:step].shape), []
    for part, place, value in zip(*(x.split(step) for x in (logits, column, hidden)), strict=True):
        work = scratch[: len(part)].copy_(part).scatter_(1, place, value)
        peaks = [work.unfold(1, _BLOCK, _BLOCK).amax(2), work[:, last:].amax(1, keepdim=True)]
        best, blocks = torch.cat(peaks, 1).max(1, keepdim=True)
        starts = (blocks[:, 0] * _BLOCK).clamp_(max=last)
        cells = torch.arange(0, work.numel(), work.shape[1]) + starts
        inside = work.view(-1).unfold(0, _BLOCK, 1).index_select(0, cells).max(1).indices
        work.sub_(best.clamp(min=torch.finfo(work.dtype).min)).mul_(math.log2(math.e))
        parts.append((best[:, 0], starts + inside, work.exp2_().sum(1)))
    best, best_other, sums = map(torch.cat, zip(*parts, strict=True))
    return best, best_other, best + sums.log()


def predicted(best_other: Tensor, margins: Tensor, labels: Tensor) -> Tensor:
    """The predicted classes behind what `observe` returned; -1 where there is none."""
    return torch.where((margins >= 0) & (best_other >= 0), labels.to(best_other.dtype), best_other)


@dataclass(frozen=True)
class Trajectory:
    """The kept epochs of one run, on the CPU.

    Attributes:
        labels: ``[N]`` int64; -1 for a row that is unlabelled or was never seen.
        epochs: ``[E]`` int64, rising. A long run is thinned, so there may be gaps.
        best_other: ``[E, N]``, the smallest signed integers that fit; -1 where a row was not seen.
        margins: ``[E, N]`` float16; see `observe`. Zero where a row was not seen.
        losses: ``[E, N]`` float16 cross-entropy of the label. Zero where a row was not seen.
        zero_loss_fractions: ``[E, K]`` float32, the paper's z.
    """

    labels: Tensor
    epochs: Tensor
    best_other: Tensor
    margins: Tensor
    losses: Tensor
    zero_loss_fractions: Tensor

    @property
    def num_classes(self) -> int:
        return self.zero_loss_fractions.shape[1]

    def predictions(self) -> Tensor:
        """``[E, N]`` predicted classes, -1 where a row was not seen."""
        return predicted(self.best_other, self.margins, self.labels)

    def readings(self) -> tuple[Tensor, Tensor, Tensor]:
        """Float32 copies ``[E, N]``: 1 where a labelled row was seen, its margin, and its loss.

        All three are zero elsewhere. Call it on a chunk of rows.
        """
        margins, losses = (x.to(torch.float32, copy=True) for x in (self.margins, self.losses))
        if self.best_other.numel() == 0 or min(self.best_other.amin(), self.labels.amin()) >= 0:
            return torch.ones_like(margins), margins, losses
        seen = self.best_other.float().clamp_(max=0).add_(1).mul_((self.labels >= 0).float())
        return seen, margins.nan_to_num_().mul_(seen), losses.nan_to_num_().mul_(seen)

    def between(self, start: int, stop: int) -> "Trajectory":
        """A view of the epochs numbered from ``start`` up to, but not including, ``stop``."""
        kept = slice(*torch.searchsorted(self.epochs, torch.tensor([start, stop])).tolist())
        return Trajectory(
            self.labels,
            self.epochs[kept],
            self.best_other[kept],
            self.margins[kept],
            self.losses[kept],
            self.zero_loss_fractions[kept],
        )

    def rows(self, rows: slice | Tensor) -> "Trajectory":
        """The same epochs for some of the rows."""

        def part(values: Tensor) -> Tensor:
            if isinstance(rows, slice) or rows.dtype == torch.bool:
                return values[..., rows]
            return torch.from_numpy(values.numpy().take(rows.numpy(), axis=-1))  # twice as fast

        return replace(
            self,
            labels=part(self.labels),
            best_other=part(self.best_other),
            margins=part(self.margins),
            losses=part(self.losses),
        )
