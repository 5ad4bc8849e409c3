"""What was observed of each part of each row, in flat columns on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_TYPES = torch.int32, torch.int32, torch.float32, torch.float32, torch.int16, torch.float16


class Units(NamedTuple):
    """``[U]`` each. A unit that is left out counts as one whose value is 0.

    Attributes:
        rows: The position of the unit's row, or of its visit.
        parts: The tag, the token's position, the mask's class or the output.
        labels: What the target says of that part.
        values: How much the model doubts that, from 0 to 1; in regression, its prediction.
        others, other_values: The class that the model prefers, and its probability.
    """

    rows: Tensor
    parts: Tensor
    labels: Tensor
    values: Tensor
    others: Tensor
    other_values: Tensor

    @staticmethod
    def of(*columns: Tensor) -> "Units":
        return Units(*(one.to("cpu", kind) for one, kind in zip(columns, _TYPES, strict=True)))

    @staticmethod
    def join(parts: Sequence["Units"]) -> "Units":
        if not parts:
            return Units.of(*[torch.empty(0)] * len(_TYPES))
        return Units(*map(torch.cat, zip(*parts, strict=True)))

    @property
    def keys(self) -> Tensor:
        return (self.rows.long() << 32) | self.parts

    def take(self, places: Tensor | slice) -> "Units":
        return Units(*(column[places] for column in self))

    def moved(self, rows: Tensor) -> "Units":
        """With each row ``r`` at ``rows[r]``, and without those whose place is -1."""
        units = self._replace(rows=rows.int()[self.rows])
        return units if not len(rows) or rows.min() >= 0 else units.take(units.rows >= 0)

    def ordered(self) -> "Units":
        """By row and part, given that each row's units lie together and in order."""
        return self.take(self.rows.argsort(stable=True))
