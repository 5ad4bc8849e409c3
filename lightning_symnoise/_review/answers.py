"""A person's answers, in whatever form they come, as rows and class numbers."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._datasets import is_unlabelled, plain_values
from lightning_symnoise._report import BaseReport, class_name


def read_rows(report: BaseReport, rows: Any) -> Tensor:
    places = plain_values(rows, "rows")
    for place in places:
        if type(place) is not int or not 0 <= place < len(report):
            raise ValueError(
                f"`rows` must hold positions from 0 to {len(report) - 1}, as spot_check returns "
                f"them, and not ids or a mask; but it holds {place!r}."
            )
    return torch.tensor(places, dtype=torch.long)


def read_answers(report: BaseReport, rows: Any, true_labels: Any) -> tuple[Tensor, Tensor]:
    """Positions and classes, with -1 where the answer names no class."""
    positions, values = read_rows(report, rows), plain_values(true_labels, "true_labels")
    if len(positions) != len(values):
        raise ValueError(
            f"Expected one answer a row, but got {len(positions):,} rows and {len(values):,} "
            "true_labels. Pass the answers for these rows alone, in their order."
        )
    answers = _classes(report, positions, values)
    given = report.labels[positions]
    denied = torch.isin(given, torch.tensor(report.trusted_classes).long()) & (answers != given)
    if denied.any():
        raise ValueError(
            f"The answer for row {int(positions[denied][0])} says that its label is wrong, but "
            f"class {class_name(report, int(given[denied][0]))!r} is among trusted_classes. Leave "
            "the row out, or make a report that doesn't trust this class."
        )
    return positions, answers


def _classes(report: BaseReport, rows: Tensor, values: list[Any]) -> Tensor:
    known = {class_name(report, k): k for k in reversed(range(report.num_classes))}
    by_place, by_name = (
        [_one(v, known, report.num_classes, way) for v in values] for way in (0, 1)
    )
    readings = [one for one in (by_place, by_name) if None not in one]
    if not readings:
        odd = values[min(by_place, by_name, key=lambda one: one.count(None)).index(None)]
        names = [class_name(report, k) for k in range(min(report.num_classes, 10))]
        raise ValueError(
            f"true_labels holds {odd!r}, which is no class. Give a number from 0 to "
            f"{report.num_classes - 1}, a name ({', '.join(map(repr, names))}"
            f"{', ...' * (report.num_classes > 10)}), or None where no class fits."
        )
    first, last = torch.tensor(readings[0]).long(), torch.tensor(readings[-1]).long()
    if torch.equal(first, last):
        return first
    # Classes are named by numbers, such as 1 to 10. Read the wrong way, few answers make sense.
    ours, theirs = (
        int(((one == report.labels[rows]) | (one == report.suggested[rows])).sum())
        for one in (first, last)
    )
    if abs(ours - theirs) < 2 * max(int((first != last).sum()), 4) ** 0.5:
        raise ValueError(
            "This report's classes are named by numbers, so true_labels could be names or "
            "places in class_names. Give the names as text, such as '1'."
        )
    return first if ours > theirs else last


def _one(value: Any, known: dict[str, int], num_classes: int, as_name: int) -> int | None:
    """The class that a value stands for. ``as_name`` reads a number as a class's name."""
    if is_unlabelled(value):
        return -1
    if isinstance(value, str):
        return known.get(value, known.get(value.strip(), -1 if value.strip() == "-1" else None))
    if not isinstance(value, Real) or not float(value).is_integer():
        return known.get(str(value))
    number = int(float(value))
    if as_name:
        return known.get(str(value), known.get(str(number), -1 if number < 0 else None))
    return max(number, -1) if number < num_classes else None
