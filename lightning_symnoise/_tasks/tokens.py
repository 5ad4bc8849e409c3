"""A class for each token. Padding, and word pieces without a label, have no unit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._maths import observe
from lightning_symnoise._tasks.base import Evidence, Observed, name_of, number_of
from lightning_symnoise._tasks.classes import (
    LEAST_AGREEMENT,
    LEAST_PROBABILITY,
    ClassTask,
    Term,
    Terms,
    log_odds,
    other_share,
)
from lightning_symnoise._tasks.flips import Classes, fit_flips, tamed
from lightning_symnoise._tasks.units import Units

_FEW_DISPUTES = 10


class Tokens(ClassTask):
    """Logits are ``[B, T, K]`` and targets ``[B, T]``."""

    name, names_parts = "tokens", False

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        known = (target >= 0) & (target < self.width) & (target != ignore_index)
        labels = target.long().masked_fill(~known, 0)
        others, margins, losses = observe(output.flatten(0, 1), labels.flatten())
        doubt = -(-losses).expm1().masked_fill(others < 0, torch.nan)
        columns = doubt, others.short(), (-losses - margins).exp().half()
        parts = torch.arange(target.shape[1], device=output.device)
        return Observed(known, parts, labels.short(), *(one.view_as(labels) for one in columns))

    def guessing(self, units: Units, size: int) -> float:
        sizes = units.labels.long().bincount().double()
        return float(torch.special.entr(sizes / sizes.sum()).sum() * sizes.sum())

    def marked(self, units: Units) -> Tensor:
        return units.labels != units.labels.long().bincount().argmax()

    def terms(self, evidence: Evidence) -> Terms:
        units = evidence.units
        given, other = units.labels.long(), units.others.long().clamp_(min=0)
        sizes = given.bincount(minlength=self.width).float()
        classes = Classes(given, other, sizes, torch.arange(self.width) == sizes.argmax())
        margins = log_odds(units.values) + other_share(units).clamp_(min=1e-3).log_()
        learnt = _agreement(given, other.where(margins > 0, given), self.width) > LEAST_AGREEMENT
        kind = "held_out" if evidence.held_out else "in_sample"
        return Terms(f"{self.name}.{kind}", _terms(units, classes, margins), learnt)

    def row_chance(self, chance: Tensor, units: Units, size: int) -> Tensor:
        """Neighbours err together, so a span counts once: only a rise in the chance is new."""
        before = _neighbours(chance, units)[0]
        rise = (chance - before).relu_() / (1 - before).clamp_(min=LEAST_PROBABILITY)
        return super().row_chance(rise.clamp_(max=1), units, size)

    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        return f"token {part}: {name_of(label, names)} -> {name_of(suggested, names)}"

    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        """The answer has a class for each position, or for each of those that have a label."""
        values = answer.tolist() if hasattr(answer, "tolist") else list(answer)
        if len(values) != len(given):
            if len(values) <= max(given, default=-1):
                raise ValueError(f"it has {len(values)} classes for {len(given)} labelled tokens")
            values = [values[part] for part in given]
        return {
            part: number_of(value, names, self.width)
            for part, value in zip(given, values, strict=True)
            if isinstance(value, str) or (value is not None and value >= 0)
        }


def _terms(units: Units, classes: Classes, margins: Tensor) -> Iterator[Term]:
    flips, background = fit_flips(classes, margins), classes.background
    lost, gained = (
        int((~background[one[margins > 0]]).sum()) for one in (classes.given, classes.other)
    )
    yield "intercept", 1.0
    yield "background", background[classes.given].float()
    yield "margin", tamed(flips.margin)
    yield "flips", flips.odds / 2
    yield "doubt", tamed(log_odds(units.values))
    yield "neighbour", 2 * torch.maximum(*_neighbours(units.values, units))
    # Models and people both tend to overlook spans, so whoever marks fewer errs more.
    yield "balance", (gained - lost) / (gained + lost + _FEW_DISPUTES)


def _neighbours(values: Tensor, units: Units) -> tuple[Tensor, Tensor]:
    """``[U]`` those of the labelled tokens before and after each, and 0 at a sentence's ends."""
    joined = units.rows[1:] == units.rows[:-1]
    return F.pad(values[:-1] * joined, (1, 0)), F.pad(values[1:] * joined, (0, 1))


def _agreement(given: Tensor, predicted: Tensor, width: int) -> float:
    """Cohen's kappa, in the standard errors that it has if the two are independent."""
    one, other = (
        each.bincount(minlength=width).double() / len(each) for each in (given, predicted)
    )
    chance = float(one @ other)
    variance = max(chance + chance**2 - float((one * other) @ (one + other)), 1e-12) / len(given)
    return (int((given == predicted).sum()) / len(given) - chance) / math.sqrt(variance)
