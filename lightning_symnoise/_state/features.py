"""The input of the classifier head for each row, from before the network could memorise it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks
from lightning_symnoise._neighbours import Survey, survey
from lightning_symnoise._scoring import Predictions, probe

MAX_FEATURES_MB = 32.0
_WIDEST, _NARROWEST = 512, 32
_STREAM_ROWS = 1 << 17  # assumed of a stream, whose length is unknown
_FLOAT16_MAX = torch.finfo(torch.float16).max


def affordable_width(rows: int, budget_mb: float) -> int:
    """How many numbers each row may keep; 0 if that would be too few to be of use."""
    width = min(int(budget_mb * 2**20) // (2 * (rows or _STREAM_ROWS)), _WIDEST)
    return width if width >= _NARROWEST else 0


class Sketch:
    """A count sketch: columns are added up in random groups and signs, which keeps distances."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._order = self._signs = torch.empty(0)

    def __call__(self, values: Tensor) -> Tensor:
        """``[B, at most width]`` in float32. Only the first call copies anything to the device."""
        values = values.reshape(len(values), -1).float()
        if (columns := values.shape[1]) <= self.width:
            return values
        if len(self._order) != columns:
            generator = torch.Generator().manual_seed(0)
            self._order = torch.randperm(columns, generator=generator).to(values.device)
            self._signs = (2 * torch.randint(2, (columns,), generator=generator) - 1).to(values)
        signed = values.gather(1, self._order.expand_as(values)) * self._signs
        padded = torch.nn.functional.pad(signed, (0, -columns % self.width))
        return padded.view(len(values), -1, self.width).sum(1)

    def compact(self, values: Tensor) -> Tensor:
        """The sketch in float16, in memory of its own."""
        return self(values).clamp(-_FLOAT16_MAX, _FLOAT16_MAX).half()


@dataclass(frozen=True)
class Features:
    """``values`` ``[N, d]`` in float16 are each row's mean over ``counts`` ``[N]`` epochs."""

    values: Tensor
    counts: Tensor
    _surveys: list[Survey] = field(default_factory=list, init=False, repr=False, compare=False)

    @staticmethod
    def empty(rows: int, width: int) -> "Features":
        return Features(
            torch.zeros(rows, width, dtype=torch.half), torch.zeros(rows, dtype=torch.uint8)
        )

    def with_rows(self, rows: Tensor, values: Tensor) -> "Features":
        """A copy that has averaged in the first finite entry of each row."""
        sums = [values[chunk].float().sum(1) for chunk in row_chunks(*values.shape)]
        finite = torch.cat([torch.empty(0), *sums]).isfinite().nonzero()[:, 0]
        first = finite[np.unique(rows[finite].numpy(), return_index=True)[1]]
        means, counts = self.values.clone(), self.counts.clone()
        for chunk in row_chunks(len(first), values.shape[1]):
            own, new = rows[first[chunk]], values.index_select(0, first[chunk]).float()
            counts[own] += 1
            mean = means.index_select(0, own).float().lerp_(new, 1 / counts[own, None].float())
            means.numpy()[own.numpy()] = mean.half().numpy()
        return Features(means, counts)

    def rows(self, rows: slice | Tensor) -> "Features":
        return Features(self.values[rows], self.counts[rows])

    def survey(self, labels: Tensor) -> Survey:
        """Of the rows that have features. The search is made once, for a report."""
        if not self._surveys:
            rows = slice(None) if self.counts.all() else self.counts > 0
            self._surveys.append(survey(self.values[rows], labels[rows], learnt=True))
        return self._surveys[0]

    def state(self) -> dict[str, Tensor]:
        return {"values": self.values, "counts": self.counts}


def probed(features: Features | None, labels: Tensor, num_classes: int) -> list[Predictions]:
    """Held-out predictions for the rows that have features, if there are any."""
    if features is None:
        return []
    return probe(features.values, labels.masked_fill(features.counts == 0, -1), num_classes)


class ProbeCache:
    """`probed`, which is run again only once the features or their labels have changed."""

    def __init__(self) -> None:
        self._given: tuple[Tensor, ...] = ()
        self._found: list[Predictions] = []

    def __call__(
        self, features: Features | None, labels: Tensor, num_classes: int
    ) -> list[Predictions]:
        if features is None:
            return []
        given = labels.masked_fill(features.counts == 0, -1), features.values
        if not self._given or not all(
            a is b or a.equal(b) for a, b in zip(given, self._given, strict=True)
        ):
            self._found = probed(features, labels, num_classes)
        self._given = given
        return self._found
