"""Units that have a class, as tags and tokens do, in the terms of the scorer."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise import _scoring
from lightning_symnoise._maths import TopK
from lightning_symnoise._tasks.base import UnitScores, any_wrong, row_mean
from lightning_symnoise._tasks.units import Units

_LEAST_PROBABILITY = 1e-7


class ClassScores(NamedTuple):
    """``[U]`` each. ``low`` and ``high`` are ``chance`` at the ends of the rate's range."""

    chance: Tensor
    low: Tensor
    high: Tensor
    suggested: Tensor
    share: Tensor
    learnt: Tensor

    def of_rows(self, units: Units, size: int) -> UnitScores:
        low, chance, high = (
            any_wrong(one, units.rows, size) for one in (self.low, self.chance, self.high)
        )
        learnt = bool(self.learnt.any())
        ends = row_mean(low, units.rows), row_mean(high, units.rows)
        return UnitScores(
            units.labels,
            self.suggested,
            self.chance,
            self.share,
            chance,
            ends if learnt else (0.0, 1.0),
            learnt,
        )


def predictions(units: Units) -> _scoring.Predictions:
    own = (1 - units.values).clamp(min=_LEAST_PROBABILITY)
    # Half precision would round a small probability to 0.
    other = torch.where(units.other_values > 1e-4, units.other_values, units.values.clamp(max=1e-4))
    values, order = torch.stack([own, other], 1).sort(dim=1, descending=True)
    classes = torch.stack([units.labels.int(), units.others.int()], 1).gather(1, order)
    return _scoring.Predictions(TopK(classes, values), own)


def score_classes(units: Units, classes: int, held_out: bool) -> ClassScores:
    labels, found = units.labels.long(), predictions(units)
    evidence = _scoring.Evidence(labels, classes, [found] * held_out, None if held_out else found)
    scores = _scoring.score(evidence)
    chance = scores.chance * scores.learnt
    low, high = (_scoring.at_rate(chance, scores.rate, end) for end in scores.rate_range)
    suggested = torch.where(scores.best_other >= 0, scores.best_other, units.others).float()
    learnt = torch.full_like(labels, scores.learnt, dtype=torch.bool)
    return ClassScores(chance, low, high, suggested, scores.share, learnt)


def class_merit(units: Units, guessing: float) -> float:
    """As in `steady_state`. ``guessing`` is the summed loss of knowing only the sizes."""
    own = (1 - units.values).clamp(min=_LEAST_PROBABILITY)
    learnt = max(1 + float(own.log().sum()) / max(guessing, 1e-9), 0.01)
    contradiction = float((units.other_values - own).relu().square().sum()) + 1e-3
    return learnt * contradiction
