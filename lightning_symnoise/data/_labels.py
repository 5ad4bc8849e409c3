"""Labels as people save them, turned into classes that count from 0."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

IGNORE_INDEX = -100  # What torch's losses ignore.

# What NumPy and pandas make of a missing value when a column becomes text.
_MISSING = {"", "nan", "NaN", "None", "<NA>"}
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.0+)?")

_Value = int | str | None


def encode_labels(
    columns: Mapping[str, np.ndarray], classes: Sequence[str] | None = None
) -> tuple[dict[str, Tensor], list[str]]:
    """Number several columns of labels alike, and name the classes.

    With ``classes``, a number is a place in that list and a text is one of its names. Without,
    the classes are the distinct values in order. Missing labels become ``IGNORE_INDEX``.
    """
    distinct, places = {}, {}
    for key, column in columns.items():
        found, places[key] = np.unique(_flat(key, column), return_inverse=True)
        distinct[key] = _values(key, found, classes or ())
    present = {value for values in distinct.values() for value in values if value is not None}
    signs = present == {-1, 1} and (classes is None or len(classes) == 2)
    if not signs:
        present = {value for value in present if isinstance(value, str) or value >= 0}
        for key, values in distinct.items():
            if negative := [
                v for v in values if isinstance(v, int) and v < 0 and v != IGNORE_INDEX
            ]:
                warnings.warn(
                    f"The negative labels {negative[:5]} in {key!r} are read as unlabelled. If "
                    "they are classes, renumber the classes from 0.",
                    stacklevel=2,
                )

    codes: dict[_Value, int]
    if classes is None or signs:
        if len({type(value) for value in present}) > 1:
            raise ValueError(
                f"Of the labels {list(columns)}, some are numbers and some are names. Save the "
                "names in order as 'classes', so that the two can be matched."
            )
        codes = {value: code for code, value in enumerate(sorted(present))}
        classes = classes or [str(value) for value in codes]
    else:
        codes = {value: code for code, name in enumerate(classes) for value in (code, name)}
        for key, values in distinct.items():
            if unknown := [value for value in values if value in present and value not in codes]:
                raise ValueError(
                    f"{key!r} holds the label {unknown[0]!r}, which is neither one of the "
                    f"{len(classes)} class names nor a number from 0 to {len(classes) - 1}."
                )
    return {
        key: torch.tensor([codes.get(value, IGNORE_INDEX) for value in values]).long()[places[key]]
        for key, values in distinct.items()
    }, list(classes)


def as_text(array: np.ndarray) -> list[str]:
    return [
        (
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        ).strip()
        for value in array.ravel().tolist()
    ]


def _flat(key: str, column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "biufUS":
        raise ValueError(f"Expected numbers or text as labels, but {key!r} is {column.dtype}.")
    if column.ndim == 1 or (column.ndim == 2 and 1 in column.shape):
        return column.ravel()
    if column.ndim == 2 and column.dtype.kind in "biuf" and ((column == 0) | (column == 1)).all():
        marks = np.count_nonzero(column, axis=1)
        if (marks > 1).any():
            raise ValueError(
                f"Row {(marks > 1).argmax()} of {key!r} has several classes. Multi-label "
                "targets are not supported."
            )
        return np.where(marks == 1, column.argmax(1), IGNORE_INDEX)
    raise ValueError(
        f"Expected one label a row, but {key!r} has shape {list(column.shape)}. Soft, per-token "
        "and per-pixel targets are not supported."
    )


def _values(key: str, found: np.ndarray, classes: Sequence[str]) -> list[_Value]:
    if found.dtype.kind in "US":
        missing = _MISSING.difference(classes) | {""}
        texts = [None if text in missing else text for text in as_text(found)]
        if "None" in missing and "None" in as_text(found):
            warnings.warn(
                f"The label 'None' in {key!r} is read as unlabelled. If it is a class, list it in "
                "'classes'.",
                stacklevel=3,
            )
        given = [text for text in texts if text is not None]
        if set(given) <= set(classes) or not all(map(_WHOLE_NUMBER.fullmatch, given)):
            return list(texts)
        return [None if text is None else int(text.partition(".")[0]) for text in texts]
    numbers = [None if np.isnan(number) else number for number in found.tolist()]
    if odd := [n for n in numbers if n is not None and not float(n).is_integer()]:
        raise ValueError(
            f"{key!r} holds {odd[0]:g}, which is not a class. Regression targets and "
            "probabilities are not supported."
        )
    return [None if number is None else int(number) for number in numbers]
