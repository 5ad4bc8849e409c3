"""Where a sample keeps tags, token labels or numbers, and how edits are written into them."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._report import outstanding
from lightning_symnoise._review import Given, Numbering, fits
from lightning_symnoise._tasks import Edits, MultiLabel, Regression, Tokens, number_of

_SETS = set | frozenset


@dataclass(frozen=True)
class TargetField:
    """``key`` leads to a sample's target.

    Attributes:
        listed: Whether it lists the tags that a row has, rather than a value for each part.
        named: Whether its entries are class names.
        precision: What a number was cast to before the report saw it.
    """

    key: Any
    numbering: Numbering
    listed: bool = False
    named: bool = False
    precision: torch.dtype = torch.float32

    def values(self, target: Any) -> np.ndarray | None:
        """By part, with NaN for the unknown. None for what cannot be such a target."""
        task = self.numbering.task
        try:
            if self.listed:
                values = np.zeros(task.width)
                values[[tag for tag in map(self._number, _entries(target)) if tag >= 0]] = 1
                return values
            if self.named:
                return np.array([self._number(one) for one in _entries(target)], float)
            values = _numbers(target)
        except (TypeError, ValueError, OverflowError):
            return None
        if isinstance(task, Tokens):
            return values
        if len(values) != task.width:
            return None
        if isinstance(task, MultiLabel):
            return np.where((values >= 0) & (values <= 1), values > 0.5, np.nan)
        return torch.from_numpy(values).to(self.precision).double().numpy()

    def fits(self, target: Any, given: Given) -> bool:
        return fits(given, self._value_of(target))

    def outstanding(self, target: Any, edits: Edits) -> Edits | None:
        return outstanding(edits, self._value_of(target))

    def edited(self, target: Any, edits: Edits) -> Any:
        """A new target of the same type."""
        if self.listed:
            return self._relisted(target, edits)
        new = {part: self._entry(after) if self.named else after for part, _, after in edits}
        if isinstance(self.numbering.task, MultiLabel):  # smoothed targets stay smoothed
            old = _numbers(target)
            known = old[(old >= 0) & (old <= 1)]
            for part, value in new.items():
                alike = known[(known > 0.5) == value].tolist()
                new[part] = (max if value else min)(alike, default=1 - float(old[part]))
        return _with_values(target, new)

    def _value_of(self, target: Any) -> Callable[[int], float | None]:
        values = self.values(target)
        return lambda part: None if values is None or part >= len(values) else values[part]

    def _number(self, entry: Any) -> int:
        """-1 for padding."""
        if entry is None or (not isinstance(entry, str) and entry < 0):
            return -1
        if isinstance(entry, str) != self.named:
            raise TypeError
        return number_of(entry, self.numbering.names or (), self.numbering.task.width)

    def _entry(self, number: float) -> int | str:
        names = self.numbering.names
        return names[int(number)] if self.named and names else int(number)

    def _relisted(self, target: Any, edits: Edits) -> Any:
        old, removed = _entries(target), {part for part, _, after in edits if not after}
        tags = [one for one in old if self._number(one) not in (-1, *removed)]
        tags += [self._entry(part) for part, _, after in edits if after]
        padding = [one for one in old if self._number(one) < 0]
        tags += padding[:1] * (len(old) - len(tags))
        if isinstance(target, Tensor):
            return target.new_tensor(tags)
        if isinstance(target, np.ndarray):
            fits_in = target.dtype == object or not self.named
            return np.array(tags, target.dtype if fits_in else str)
        return type(target)(tags)


def readings(key: Any, numbering: Numbering) -> Iterator[TargetField]:
    """The ways in which a field could hold the task's targets, the likeliest first."""
    task = numbering.task
    yield TargetField(key, numbering)
    if isinstance(task, Regression):
        for precision in (torch.float16, torch.bfloat16):
            yield TargetField(key, numbering, precision=precision)
        return
    if isinstance(task, MultiLabel):
        yield TargetField(key, numbering, listed=True)
    if numbering.names:
        yield TargetField(key, numbering, listed=isinstance(task, MultiLabel), named=True)


def is_whole(target: Any) -> bool:
    """Whether its type holds whole numbers only."""
    if isinstance(target, Tensor):
        return not target.is_floating_point()
    return np.asarray(target).dtype.kind in "biu"


def _entries(target: Any) -> list[Any]:
    if isinstance(target, Tensor | np.ndarray) and target.ndim == 1:
        return target.tolist()
    if not isinstance(target, list | tuple | _SETS):
        raise TypeError
    return list(target)


def _numbers(target: Any) -> np.ndarray:
    if isinstance(target, Tensor):
        return target.detach().to_dense().cpu().double().numpy().ravel()
    if isinstance(target, _SETS) or np.asarray(target).dtype.kind in "US":
        raise TypeError
    return np.array(target, float).ravel()


def _with_values(target: Any, new: dict[int, Any]) -> Any:
    if isinstance(target, Tensor):
        flat = target.detach().to_dense().flatten().clone()
        flat[list(new)] = flat.new_tensor(list(new.values()))
        return flat.view(target.shape).to_sparse() if target.is_sparse else flat.view(target.shape)
    if isinstance(target, np.ndarray):
        named = target.dtype.kind == "U"  # a longer name would be cut short
        array = target.astype(object if named else target.dtype)
        array.flat[list(new)] = list(new.values())
        return array.astype(str) if named else array
    if hasattr(target, "iloc"):  # a row of a DataFrame
        series = copy.deepcopy(target)
        series.iloc[list(new)] = _with_values(target.to_numpy(), new)[list(new)]
        return series
    if not isinstance(target, list | tuple):
        (value,) = new.values()
        fraction = isinstance(target, int) and value % 1
        return value if fraction or isinstance(value, str) else type(target)(value)
    size = np.size(target[0])
    entries = list(target)
    for part, value in new.items():
        entries[part // size] = _with_values(entries[part // size], {part % size: value})
    return target._make(entries) if hasattr(target, "_make") else type(target)(entries)
