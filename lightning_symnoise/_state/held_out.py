"""What the passes over a validation or test set predicted, blended into one prediction a row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, row_chunks, sum_top_k
from lightning_symnoise._scoring import TOP_K
from lightning_symnoise._state.epoch import EpochPredictions, Ids
from lightning_symnoise._state.fingerprint import FINGERPRINT_KEYS, DatasetFingerprint
from lightning_symnoise._state.keys import Keys
from lightning_symnoise._state.row_index import RowIndex
from lightning_symnoise._state.units import LabelsChangedError, UnitMeans

_WEIGHTS = 0.0, 0.125, 0.25, 0.5, 1.0
_UNSEEN = -2
_KEYS = Keys("num_classes class_names given own training_data restarted")
_INDEX_KEYS, _TOP_KEYS = Keys("ids positions"), Keys("classes probabilities")


class OtherLabelsError(ValueError):
    """A row came with another label than before."""


@dataclass(frozen=True)
class SplitRecord:
    """A record of one loader. Its size does not depend on the number of passes.

    Attributes:
        given: ``[N]`` labels, -1 if unlabelled and -2 for a row that no pass has reached.
        top_k: Each row's likeliest classes; none for a row without a finite prediction.
        own: ``[N]`` the probability of the label, which ``top_k`` may not list.
        training_data: Whether the rows come from the dataset that was trained on.
        restarted: Whether a record of other data, from the same fit, was dropped for this one.
        units: As in `History`.
    """

    source: DatasetFingerprint
    row_index: RowIndex
    num_classes: int
    class_names: list[str] | None
    given: Tensor
    top_k: TopK
    own: Tensor
    training_data: bool = False
    restarted: bool = False
    units: UnitMeans | None = None

    @staticmethod
    def empty(
        source: DatasetFingerprint, ids: Ids, num_classes: int, names: list[str] | None
    ) -> "SplitRecord":
        return SplitRecord(
            source, RowIndex.of(ids), num_classes, names, *_empty(len(ids), num_classes)
        )

    @property
    def seen(self) -> Tensor:
        return self.top_k.classes[:, 0] >= 0

    @property
    def labels(self) -> Tensor:
        return self.given.masked_fill(~self.seen, -1)

    @property
    def not_finite(self) -> int:
        """The number of rows whose every prediction was NaN or infinite."""
        return int(((self.given != _UNSEEN) & ~self.seen).sum())

    def with_pass(self, visits: EpochPredictions, predicted: TopK) -> "SplitRecord":
        """Blend in a pass, by the weight that best predicts the given labels.

        The network never trained on them, so that loss is fair even where some are wrong, and it
        rises once the network memorises its own wrong labels.
        """
        row_index = replace(self.row_index)
        rows, moved = row_index.add_rows(visits)
        given, top_k, own = _empty(len(row_index), self.num_classes)
        for new, old in zip((given, *top_k, own), (self.given, *self.top_k, self.own), strict=True):
            new[slice(None) if moved is None else moved] = old
        earlier = given[rows]
        given[rows] = visits.labels
        changed = (given[rows] != visits.labels) | (earlier != _UNSEEN) & (earlier != visits.labels)
        if changed.any():
            raise OtherLabelsError(f"{len(rows[changed].unique()):,} rows came with two labels")

        finite = predicted.probabilities.sum(1).isfinite().nonzero()[:, 0]
        # DistributedSampler pads with repeats, which must not count twice.
        first = finite[np.unique(rows[finite].numpy(), return_index=True)[1]]
        units = self.units and self.units.moved(moved, len(row_index))
        if units is not None and visits.units is not None:
            try:
                units = units.with_pass(visits.units, rows.masked_fill(visits.best_other < 0, -1))
            except LabelsChangedError:
                raise OtherLabelsError("Some rows came with two targets") from None
        rows, predicted = rows[first], predicted.rows(first)
        chance = (-visits.losses[first]).exp().float().masked_fill(given[rows] < 0, 0)
        known = top_k.classes[rows, 0] >= 0
        scored = known & (given[rows] >= 0)
        weights = torch.where(known, _best_weight(own[rows[scored]], chance[scored]), 1.0).float()
        own[rows] = own[rows].lerp(chance, weights)
        for chunk in row_chunks(len(rows), 8 * TOP_K):
            part = _blend(
                top_k.rows(rows[chunk]), predicted.rows(chunk), weights[chunk], self.num_classes
            )
            top_k.classes[rows[chunk]], top_k.probabilities[rows[chunk]] = part
        return replace(self, row_index=row_index, given=given, top_k=top_k, own=own, units=units)

    def state(self) -> dict[str, Any]:
        return {
            **_KEYS.dump(self),
            "source": FINGERPRINT_KEYS.dump(self.source),
            "roster": _INDEX_KEYS.dump(self.row_index),
            "units": self.units and self.units.state(),
            "belief": _TOP_KEYS.dump(self.top_k),
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "SplitRecord":
        return SplitRecord(
            source=DatasetFingerprint(**FINGERPRINT_KEYS.load(state["source"])),
            row_index=RowIndex(**_INDEX_KEYS.load(state["roster"])),
            top_k=TopK(**_TOP_KEYS.load(state["belief"])),
            units=UnitMeans.from_state(state["units"]) if state.get("units") else None,
            **_KEYS.load(state),
        )


def _empty(rows: int, num_classes: int) -> tuple[Tensor, TopK, Tensor]:
    classes = torch.full((rows, min(TOP_K, num_classes)), -1, dtype=torch.int32)
    top_k = TopK(classes, torch.zeros_like(classes, dtype=torch.float32))
    return torch.full((rows,), _UNSEEN), top_k, torch.zeros(rows, dtype=torch.float32)


def _best_weight(before: Tensor, now: Tensor) -> float:
    fits = [before.lerp(now, weight).clamp(min=1e-12).double().log().sum() for weight in _WEIGHTS]
    return _WEIGHTS[int(torch.stack(fits).argmax())] if len(now) else 1.0


def _blend(old: TopK, new: TopK, weights: Tensor, num_classes: int) -> TopK:
    if old.classes[:, 0].max() < 0:  # the first pass over these rows
        return TopK(new.classes.masked_fill(new.probabilities <= 0, -1).int(), new.probabilities)
    shares = old.probabilities * (1 - weights[:, None]), new.probabilities * weights[:, None]
    classes = torch.cat([old.classes, new.classes], 1)
    tally = sum_top_k(classes, torch.cat(shares, 1), num_classes, old.classes.shape[1])
    return TopK(tally.classes.int(), tally.weights)
