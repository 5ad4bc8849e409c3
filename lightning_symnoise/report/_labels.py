"""Labels as users hold them, turned into class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGEST_NUMBER = 100_000  # larger whole numbers are codes, and count as names


def encode(labels: Any, names: Sequence[str] | None = None) -> tuple[Tensor, list[str] | None]:
    """``[N]`` classes with -1 for a blank, and their names unless the labels are class numbers.

    None, NaN, an empty text and a negative number are blank. Names are sorted unless given.
    """
    import pandas as pd

    array = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or (len(array) and np.ndim(array[0])):
        raise ValueError(
            f"Expected one label for each row, but got shape {list(array.shape)}. Of one-hot "
            "labels pass labels.argmax(1); several labels for a row are not supported."
        )
    codes, distinct = pd.factorize(array)
    values = [one.item() if isinstance(one, np.generic | Tensor) else one for one in distinct]
    known = None if names is None else [str(name) for name in names]
    if all(isinstance(one, int | float) for one in values):
        if broken := [one for one in values if one % 1 != 0]:
            raise ValueError(f"Labels must be whole numbers or names, but one is {broken[0]}.")
        values = [int(one) for one in values]
        # With -1 for a blank, these would be a single class.
        signed = known is None and set(values) == {-1, 1}
        if not signed and max(values, default=0) <= _LARGEST_NUMBER:
            return torch.tensor([*values, -1]).clamp(min=-1)[codes], known
        texts = [str(one) if signed or one >= 0 else "" for one in values]
    else:
        texts = [str(one) if str(one).strip() else "" for one in values]
    known = sorted(set(texts) - {""}) if known is None else known
    numbers = {name: number for number, name in enumerate(known)} | {"": -1}
    if unknown := [text for text in texts if text not in numbers]:
        raise ValueError(f"The label {unknown[0]!r} is not among the class names {known[:10]}.")
    return torch.tensor([*(numbers[text] for text in texts), -1])[codes], known
