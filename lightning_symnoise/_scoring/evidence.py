"""What every entry point hands to the scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, leading

TOP_K = 10


class Predictions(NamedTuple):
    """One model's likeliest classes for each row, and ``own``, its probability of the label.

    A row that the model has no prediction for lists only class -1.
    """

    top: TopK
    own: Tensor

    @staticmethod
    def of(probabilities: Tensor, labels: Tensor) -> "Predictions":
        """From ``[n, K]`` probabilities, where a row of zeros has no prediction."""
        values, classes = leading(probabilities, min(TOP_K, probabilities.shape[1]))
        own = probabilities.gather(1, labels[:, None].clamp(min=0))[:, 0]
        return Predictions(TopK(classes.masked_fill(values == 0, -1).int(), values), own)

    @staticmethod
    def listed(top: TopK, labels: Tensor, num_classes: int) -> "Predictions":
        """From the likeliest classes alone. A label beyond them gets its share of what is left."""
        return Predictions(
            top, top.of(labels).maximum((1 - top.probabilities.sum(1)) / num_classes)
        )

    @staticmethod
    def join(parts: Sequence["Predictions"]) -> "Predictions":
        tops, own = zip(*parts, strict=True)
        return Predictions(TopK(*map(torch.cat, zip(*tops, strict=True))), torch.cat(own))

    @property
    def known(self) -> Tensor:
        return self.top.classes[:, 0] >= 0

    def rows(self, rows: slice | Tensor) -> "Predictions":
        return Predictions(self.top.rows(rows), self.own[rows])


@dataclass(frozen=True)
class Evidence:
    """Labels, and predictions of either kind or both.

    Attributes:
        labels: ``[N]`` given classes; -1 for a row that is unlabelled or was never seen.
        held_out: From models that were not trained on the row that they predict.
        in_sample: From networks that were, before they memorised it.
        trusted: Classes whose labels are right wherever they are given.
        early: What those networks predicted at first, if that is known.
        zero_shot: From the class names, by a model that shares no features with those held out.
    """

    labels: Tensor
    num_classes: int
    held_out: Sequence[Predictions] = ()
    in_sample: Predictions | None = None
    trusted: Sequence[int] = ()
    early: TopK | None = None
    zero_shot: Predictions | None = None

    @property
    def models(self) -> list[Predictions]:
        return [*filter(None, [self.in_sample]), *self.held_out]

    @property
    def judged(self) -> Tensor:
        """``[N]`` whether a row has a label and a prediction."""
        return (self.labels >= 0) & torch.stack([one.known for one in self.models]).any(0)

    def rows(self, rows: Tensor) -> "Evidence":
        return replace(
            self,
            labels=self.labels[rows],
            held_out=[one.rows(rows) for one in self.held_out],
            in_sample=self.in_sample and self.in_sample.rows(rows),
            early=self.early and self.early.rows(rows),
            zero_shot=self.zero_shot and self.zero_shot.rows(rows),
        )
