"""Labels as users hold them, turned into class numbers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._datasets.classes import class_numbers
from lightning_symnoise._datasets.values import is_unlabelled, plain_values

_LARGEST_NUMBER = 100_000  # larger whole numbers are codes, and count as names


class Encoded(NamedTuple):
    """``[N]`` classes or -1, their names, and whether the labels were those names."""

    labels: Tensor
    names: list[str] | None
    by_name: bool

    def trusted(self, classes: Any, num_classes: int) -> tuple[int, ...]:
        """The numbers of ``classes``. A number is first read as it would be among the labels."""
        if isinstance(classes, str) or not isinstance(classes, Iterable):
            raise TypeError(f"trusted_classes must be a list, even of one class: [{classes!r}].")
        known = (self.names or ()) if self.by_name else ()
        given = map(_whole, plain_values(classes, "trusted_classes"))
        read = [
            int(one) if isinstance(one, int) and str(one) not in known else str(one)
            for one in given
        ]
        return class_numbers(read, num_classes, self.names)


def encode(labels: Any, names: Iterable[Any] | None = None) -> Encoded:
    """None, NaN, an empty text and a negative number are unlabelled. Names are sorted unless given.

    Labels that are numbers are places in ``names``, unless those are numbers too or too few.
    """
    if isinstance(names, set | frozenset):
        raise TypeError("`class_names` must be in the order of the classes, and a set has none.")
    codes, values = _distinct(labels)
    given = None if names is None else [_whole(one) for one in plain_values(names, "class_names")]
    known = None if given is None else list(map(str, given))
    if known is not None and len(set(known)) < len(known):
        raise ValueError(f"Each class needs a name of its own, but they are {known[:10]}.")
    if broken := [one for one in values if isinstance(one, float)]:
        raise ValueError(f"Labels must be whole numbers or names, but one is {broken[0]}.")
    # With -1 if unlabelled, these would be a single class.
    signed = given is None and set(values) - {None} == {-1, 1}
    values = [
        None
        if isinstance(one, int) and one < 0 and not signed and str(one) not in (known or ())
        else one
        for one in values
    ]
    used = [one for one in values if one is not None]
    numeric = all(isinstance(one, int) for one in used)
    if numeric and not signed and not _are_names(used, given):
        places = [-1 if one is None else int(one) for one in values]
        return Encoded(torch.tensor([*places, -1])[codes], known, False)
    if known is None:
        # In scikit-learn's order, which the columns of its probabilities follow.
        known = list(map(str, sorted(used))) if numeric else sorted(set(map(str, used)))
    numbers: dict[Any, int] = {name: place for place, name in enumerate(given or ())}
    numbers |= {name: place for place, name in enumerate(known)}
    if unknown := [one for one in used if one not in numbers and str(one) not in numbers]:
        raise ValueError(f"The label {unknown[0]!r} is not among the class names {known[:10]}.")
    places = [-1 if one is None else numbers.get(one, numbers.get(str(one), -1)) for one in values]
    return Encoded(torch.tensor([*places, -1])[codes], known, True)


def without_zeros(name: str) -> str:
    """A class's name, with 1 for 1.0: one missing label makes pandas write all others so."""
    return whole[1] if (whole := re.fullmatch(r"([+-]?\d+)[.,]00?", name)) else name


def _are_names(numbers: list[int], names: Sequence[Any] | None) -> bool:
    if max(numbers, default=0) > _LARGEST_NUMBER:
        return True
    if names is None:
        return False
    if set(numbers) <= set(names):
        return True
    fit = all(0 <= one < len(names) for one in numbers)
    return not fit and set(map(str, numbers)) <= set(map(str, names))


def _distinct(labels: Any) -> tuple[np.ndarray, list[Any]]:
    """Each row's place among the distinct labels. A missing one has -1, or the value None."""
    import pandas as pd

    array = np.asarray(labels.detach().cpu() if isinstance(labels, Tensor) else labels, object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    advice = "Of one-hot labels pass labels.argmax(1); several labels for a row are not supported."
    if array.ndim != 1:
        raise ValueError(
            f"Expected one label for each row, but got shape {list(array.shape)}. {advice}"
        )
    try:
        codes, distinct = pd.factorize(array)
        values = plain_values(distinct, "labels")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Expected one label for each row, but some have more. {advice}"
        ) from error
    return codes, [None if is_unlabelled(one) else _whole(one) for one in values]


def _whole(value: Any) -> Any:
    """One missing label turns a column of whole numbers into floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
