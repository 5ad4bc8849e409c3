"""What a task must say about its targets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._tasks.units import Units

Edit = tuple[int, float, float]  # a part, the value that it has, and the one that it should have
Edits = tuple[Edit, ...]


class Observed(NamedTuple):
    """``[B, M]`` each, on the step's device. Those that are not ``kept`` are no units."""

    kept: Tensor
    parts: Tensor
    labels: Tensor
    values: Tensor
    others: Tensor
    other_values: Tensor

    def units(self, first_row: int = 0) -> Units:
        """This waits for the device."""
        kept = self.kept.cpu()
        rows, places = kept.nonzero().T
        columns = (one.cpu().expand_as(kept)[rows, places] for one in self[1:])
        return Units.of(rows + first_row, *columns)


@dataclass(frozen=True)
class Evidence:
    """Ordered units of ``size`` rows.

    Attributes:
        held_out: Whether the model was not trained on these rows.
        features: ``[size, d]`` what the rows hold, if that is known; NaN for a row where it is not.
    """

    units: Units
    size: int
    held_out: bool
    features: Tensor | None = None


@dataclass(frozen=True)
class UnitScores:
    """What the evidence says of each unit, and of each row.

    Attributes:
        labels, suggested: ``[U]`` what the unit is given as, and what it would be if that is wrong.
        chance: ``[U]`` that it is wrong.
        share: ``[U]`` the chance of ``suggested`` in that case; 0 if it is only an estimate.
        row_chance: ``[N]`` that any of the row's units is wrong.
        rate_range: A 90% range for the mean of that over the rows that have units.
        learnt: Whether the predictions fit the targets better than a constant does.
        notes: Warnings, by code.
    """

    labels: Tensor
    suggested: Tensor
    chance: Tensor
    share: Tensor
    row_chance: Tensor
    rate_range: tuple[float, float]
    learnt: bool
    notes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Task(ABC):
    """``width`` is the number of tags, classes or outputs.

    Attributes:
        names_parts: Whether class names are those of parts, and not of their values.
        droppable: Whether a surely wrong row is best dropped. Others have right parts to keep.
    """

    width: int
    name: ClassVar[str]
    names_parts: ClassVar[bool] = True
    droppable: ClassVar[bool] = False

    @abstractmethod
    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        """Reduce a batch, in the shapes that the subclass names, without reading a value."""

    @abstractmethod
    def merit(self, units: Units, size: int) -> float:
        """High for a pass in which the network has learnt much, and memorised little."""

    @abstractmethod
    def score(self, evidence: Evidence) -> UnitScores: ...

    @abstractmethod
    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        """One finding in a few words."""

    @abstractmethod
    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        """By part, from a person's whole target for a row whose units are ``given``."""

    def blended(self, old: Units, new: Units, shares: Tensor) -> Units:
        """The same units from two passes. Of two other classes, the one with more weight stays."""
        before, now = old.other_values * (1 - shares), new.other_values * shares
        other_values = torch.where(old.others == new.others, before + now, before.maximum(now))
        return old._replace(
            values=old.values.lerp(new.values, shares),
            others=torch.where(now > before, new.others, old.others),
            other_values=other_values.half(),
        )

    def pruned(self, units: Units) -> Units:
        """Without those that later passes have made needless."""
        return units

    @property
    def absent(self) -> float | None:
        """The label of a part that has no unit, or None if it has no label."""
        return None


def name_of(number: float, names: Sequence[str]) -> str:
    return names[int(number)] if 0 <= number < len(names) else str(int(number))


def number_of(name: Any, names: Sequence[str], width: int) -> int:
    name = name.item() if hasattr(name, "item") else name
    number = list(names).index(name) if isinstance(name, str) and name in names else name
    if isinstance(number, str) or number != int(number) or not 0 <= number < width:
        raise ValueError(f"{name!r} is neither a name in class_names nor a number below {width}")
    return int(number)


def any_wrong(chance: Tensor, rows: Tensor, size: int) -> Tensor:
    """``[size]`` the chance that one of a row's units is wrong, if they err independently."""
    right = torch.zeros(size).index_add_(0, rows, torch.log1p(-chance.float()))
    return right.expm1_().abs_()
