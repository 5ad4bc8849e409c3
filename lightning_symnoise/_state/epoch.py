"""What one epoch saw, in the order that it was seen."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._state.keys import Keys
from lightning_symnoise._state.units import UNIT_KEYS
from lightning_symnoise._tasks import Units

Ids = Tensor | list[str]
EPOCH_KEYS = Keys("positions ids labels margins losses features", best_other="rivals")


def ids_to_array(ids: Ids) -> np.ndarray:
    return ids.numpy() if isinstance(ids, Tensor) else np.array(ids, dtype=object)


def ids_from_array(ids: np.ndarray) -> Ids:
    return ids.tolist() if ids.dtype == object else torch.from_numpy(ids)


@dataclass(frozen=True)
class EpochPredictions:
    """One entry for each time that a sample was predicted, on the CPU.

    A sampler may draw a row several times in an epoch, or never.

    Attributes:
        positions: Rows of the dataset, or -1 where only the user's own id is known.
        ids: The user's own ids, if the step returned them.
        labels: The given classes, -1 if unlabelled.
        best_other, margins, losses: See `observe`.
        features: ``[V, d]`` the classifier head's input, in the epochs that record it.
        units: Where targets have parts, those of each visit. Its label is then 0.
    """

    positions: Tensor
    ids: Ids | None
    labels: Tensor
    best_other: Tensor
    margins: Tensor
    losses: Tensor
    features: Tensor | None = None
    units: Units | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def join(
        parts: Sequence["EpochPredictions"], *, interleave: bool = False
    ) -> "EpochPredictions":
        """Put parts one after another, or deal them out in turn.

        Dealing undoes the split of a DistributedSampler, so its padding comes last.
        """
        if len(parts) == 1:
            return parts[0]
        order: Any = slice(None)
        if interleave:
            order = np.concatenate([np.arange(len(part)) for part in parts]).argsort(kind="stable")
        joined: dict[str, Any] = {"ids": None}
        for field in fields(EpochPredictions):
            columns = [getattr(part, field.name) for part in parts]
            if field.name == "units":
                continue
            if field.name == "features" and len({c is None or c.shape[1] for c in columns}) > 1:
                continue
            if columns[0] is not None:
                column = np.concatenate([ids_to_array(column) for column in columns])
                joined[field.name] = ids_from_array(column[order])
        if parts[0].units is not None:
            places = (
                torch.arange(len(joined["labels"]))[order].argsort().split(list(map(len, parts)))
            )
            moved = [
                part.units.moved(own) for part, own in zip(parts, places, strict=True) if part.units
            ]
            joined["units"] = Units.join(moved)
        return EpochPredictions(**joined)

    def state(self) -> dict[str, Any]:
        units = {} if self.units is None else {"units": UNIT_KEYS.dump(self.units)}
        return EPOCH_KEYS.dump(self) | units

    @staticmethod
    def from_state(state: dict[str, Any]) -> "EpochPredictions":
        units = Units(**UNIT_KEYS.load(state["units"])) if "units" in state else None
        return EpochPredictions(**EPOCH_KEYS.load(state), units=units)
