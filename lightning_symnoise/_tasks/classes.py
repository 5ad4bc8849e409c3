"""Units that have a class, as tags and tokens do. docs/method.md explains their scores."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._scoring import SURELY_WRONG
from lightning_symnoise._tasks.base import Evidence, Task, UnitScores, any_wrong
from lightning_symnoise._tasks.units import Units

LEAST_PROBABILITY = 1e-7
LEAST_AGREEMENT = 3.0  # in standard errors above chance, for a model to have learnt anything
_STANDARD_ERRORS = 1.645  # on each side of a 90% range
_LOW_RECALL = (
    "The model gives the tags that are there a probability of only {:.0%} on average, so it also "
    "overlooks most that are missing, and the noise rate may lie far above the range. Do a spot "
    "check, or use a stronger model."
)

Term = tuple[str, Tensor | float]


class Terms(NamedTuple):
    """Of a regression for the log odds that a unit is wrong. They come one at a time."""

    kind: str  # names the coefficients
    values: Iterable[Term]
    learnt: bool


@cache
def coefficients() -> dict[str, dict[str, dict[str, float]]]:
    """By kind, by regression and by term. `fit_task_scorer.py` writes them."""
    return json.loads(resources.files(__package__).joinpath("coefficients.json").read_text("utf-8"))


class ClassTask(Task):
    """A unit's value is 1 less the probability of its label."""

    @abstractmethod
    def terms(self, evidence: Evidence) -> Terms: ...

    @abstractmethod
    def guessing(self, units: Units, size: int) -> float:
        """The summed loss of knowing only how common each class is."""

    @abstractmethod
    def marked(self, units: Units) -> Tensor:
        """``[U]`` whether a label stands for something, as an absent tag and an O do not."""

    def row_chance(self, chance: Tensor, units: Units, size: int) -> Tensor:
        return any_wrong(chance, units.rows, size)

    def merit(self, units: Units, size: int) -> float:
        """Unlike a single label, most units are easy, and an untrained network disputes many."""
        own = (1 - units.values).clamp(min=LEAST_PROBABILITY)
        learnt = max(1 + float(own.log().sum()) / max(self.guessing(units, size), 1e-9), 0.01)
        contradiction = float((units.other_values - own).relu().square().sum()) + 1e-3
        return learnt**2 * math.sqrt(contradiction / max(size, 1))

    def blended(self, old: Units, new: Units, shares: Tensor) -> Units:
        """Log odds are averaged, as a few hesitant passes would hide how sure the others are."""
        mean = super().blended(old, new, shares)
        values = log_odds(old.values).lerp_(log_odds(new.values), shares).sigmoid_()
        other_values = values * other_share(mean)
        return mean._replace(values=values, other_values=other_values.half())

    def score(self, evidence: Evidence) -> UnitScores:
        units, terms = evidence.units, self.terms(evidence)
        weights = coefficients()[terms.kind]
        odds = torch.as_tensor(sum(weights["score"][name] * one for name, one in terms.values))
        chance = odds.sigmoid_() * terms.learnt
        rows = self.row_chance(chance, units, evidence.size)
        rate, sampling, ambiguity = spread(rows[units.rows.unique_consecutive()])
        below, above = (sampling + weights["range"][end] * ambiguity for end in ("below", "above"))
        low = max(rate - below, 0.0)
        if terms.kind.endswith("in_sample"):  # nothing held out shows how often the network errs
            sure = rows[rows >= SURELY_WRONG].sum(dtype=torch.float64)
            low = min(low, float(sure) / len(units.rows.unique_consecutive()))
        ends = (low, min(rate + above, 1.0)) if terms.learnt else (0.0, 1.0)
        recall = 1 - float(units.values[self.marked(units)].mean())
        notes = {"low_recall": _LOW_RECALL.format(recall)} if terms.learnt and recall < 0.5 else {}
        suggested, share = units.others.float(), other_share(units)
        return UnitScores(units.labels, suggested, chance, share, rows, ends, terms.learnt, notes)


def spread(chance: Tensor) -> tuple[float, float, float]:
    """The rows' mean ``chance``, its margin of sampling error, and how undecided the rows are."""
    rows, rate = len(chance), float(chance.mean(dtype=torch.float64))
    sampling = _STANDARD_ERRORS * math.sqrt((rate * (1 - rate) + 1 / rows) / rows)
    return rate, sampling, math.sqrt(float((chance * (1 - chance)).mean()))


def log_odds(shares: Tensor) -> Tensor:
    return shares.logit(LEAST_PROBABILITY)


def other_share(units: Units) -> Tensor:
    """``[U]`` the other class's part of the doubt. Half precision cannot tell it for little."""
    shares = (units.other_values / units.values).clamp_(max=1)
    return shares.masked_fill_(units.values < 1e-4, 1)
