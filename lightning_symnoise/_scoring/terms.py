"""The terms of the two regressions: one for each row's score, and one for the range.

docs/method.md lists them. A term is a number for the whole run, or a tensor for its rows.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes, sample_of
from lightning_symnoise._scoring.evidence import Predictions
from lightning_symnoise._scoring.mixture import Mixture
from lightning_symnoise._scoring.noise_model import ANCHORS, MOST_ROWS, NoiseFit

HELD_OUT, IN_SAMPLE = "held_out", "in_sample"
_MOST_CONFIDENT = 0.15  # a second, smaller share of each predicted class than the anchors'
_LEAST_RATE = 0.003  # keeps the log odds of a rate finite, and the smallest rates alike


class Agreement(NamedTuple):
    """How often predictions and labels differ, and how much of that is the model's own error.

    Attributes:
        kappa: Cohen's kappa between predictions and labels.
        error: One minus that kappa as a share of the anchors', plus its standard error. Noise that
            ignores the sample lowers both kappas alike, and so leaves this near 0.
        unexplained: The share of rows that differ, beyond the share of anchors that do.
    """

    most_confident: float
    kappa: float
    error: float
    unexplained: float

    @staticmethod
    def of(fit: NoiseFit, labels: Tensor) -> "Agreement":
        differs, rows = fit.predicted != labels, len(labels)
        most_confident, anchors = (
            (int((differs & chosen).sum()) + 0.5) / (int(chosen.sum()) + 1)
            for chosen in (fit.rank < _MOST_CONFIDENT, fit.rank < ANCHORS)
        )
        sizes, overall = labels.bincount().double() / rows, int(differs.sum()) / rows
        predicted = class_sizes(fit.predicted, len(sizes))[: len(sizes)].double()
        chance = max(1 - float(sizes @ predicted) / rows, 1e-3)
        kappa, best = 1 - overall / chance, max(1 - anchors / chance, 0.02)
        luck = math.sqrt(anchors * (1 - anchors) / (ANCHORS * rows)) / chance / best
        error = min(max(1 - kappa / best, 0) + luck + 0.005, 1)
        return Agreement(most_confident, max(kappa, -1), error, max(overall - anchors, 0))


def is_misspecified(fit: NoiseFit, labels: Tensor) -> bool:
    """Whether the most confident tenth of the predictions is disputed far more than the next seven.

    Noise is as common or rarer where a model is sure. A model that extrapolates over a subgroup, as
    a linear one may, is most confident just where it is wrong.
    """
    differs = fit.predicted != labels
    top, rest = differs[fit.rank < 0.1], differs[(fit.rank >= 0.1) & (fit.rank < 0.8)]
    if not len(rest):
        return False
    high, low, both = (float(part.float().mean()) for part in (top, rest, torch.cat([top, rest])))
    return high > 2 * low and high - low > 3 * math.sqrt(
        both * (1 - both) * (1 / len(top) + 1 / len(rest))
    )


def widened_top(fit: NoiseFit, labels: Tensor, top: float) -> float:
    """The top of the range or, if the most confident rows contradict it, all disputed labels.

    A network that memorises slowly pulls the scores down before it changes its predictions.
    """
    differs = fit.predicted != labels
    confident = differs[fit.rank < _MOST_CONFIDENT].float()
    share = float(confident.mean())
    luck = 3 * math.sqrt((share * (1 - share) + 1 / len(confident)) / len(confident))
    return max(float(differs.float().mean()), share + luck) if share - luck > top else top


def is_saturated(model: Predictions) -> bool:
    """Whether the most confident rows all tie at certainty, as a tree's or naive Bayes' do.

    The anchors are then no more confident than other rows, and the model's own errors would pass
    for noise.
    """
    certain = (model.top.probabilities[:, 1:] < 1e-12).all(1) & model.known
    return float(certain.float().mean()) > _MOST_CONFIDENT and bool(
        (model.own[certain] < 0.5).any()
    )


def score_terms(
    fits: Mapping[str, NoiseFit], labels: Tensor
) -> Iterator[tuple[str, Tensor | float]]:
    """One at a time, so that ten million rows need not hold them all."""
    sizes = labels.bincount().float()
    classes = int((sizes > 0).sum())
    yield "intercept", 1.0
    yield "one_over_classes", 1 / classes
    yield "class_size", (sizes * classes / len(labels)).clamp(min=1e-3).log()[labels]
    agreements = {kind: Agreement.of(fit, labels) for kind, fit in fits.items()}
    errors = {kind: math.log(one.error) / 2 + 1 for kind, one in agreements.items()}
    for kind, fit in fits.items():
        terms = _of_kind(fit, labels, agreements[kind], errors, kind)
        yield from ((f"{kind}.{name}", value) for name, value in terms)


def _of_kind(
    fit: NoiseFit, labels: Tensor, agreement: Agreement, errors: Mapping[str, float], kind: str
) -> Iterator[tuple[str, Tensor | float]]:
    margin = _tamed(fit.margin)
    yield "margin", margin
    for other, error in errors.items():
        yield f"margin*{other}.error", margin * error
    yield "by_class", _tamed(fit.by_class)
    yield "pair", fit.pair.clamp(-8, 0) / 2
    chance = fit.by_class.sigmoid()
    class_rates = (labels.bincount(chance) + 2 * chance.mean()) / (labels.bincount() + 2)
    yield "class_rate", class_rates.logit(1e-3)[labels]

    sample = fit.margin[sample_of(len(labels), MOST_ROWS)]
    mixture = Mixture.fit(sample)
    lower, centre = (
        _tamed(mixture.slope * fit.margin + mixture.intercept),
        min(math.asinh(mixture.centre), 1),
    )
    yield "mixture", lower
    yield "mixture*centre", lower * min(centre, 0)
    yield "centre", centre
    sides = -sample[sample < 0], sample[sample > 0]
    below, above = ((float(side.sum()) + 1) / (len(side) + 1) for side in sides)
    yield "depth", math.log(below / above)

    yield "most_confident", _log_odds(agreement.most_confident)
    yield "kappa", agreement.kappa
    yield "error", errors[kind]
    if kind == HELD_OUT:  # a network explains the labels that it was trained on without any noise
        yield "by_resemblance", _tamed(fit.by_resemblance)
        yield "resemblance_rate", _log_odds(float(fit.by_resemblance.sigmoid().mean()))
        yield "resemblance", 2 * fit.model.resemblance


def range_terms(chance: Tensor, agreement: Agreement) -> dict[str, float]:
    """Three reasons for the mean score to be off, each in points of the noise rate."""
    rows, rate = len(chance), float(chance.mean())
    return {
        "sampling": math.sqrt((rate * (1 - rate) + 1 / rows) / rows),
        "ambiguity": float((chance * (1 - chance)).mean()) * math.sqrt(agreement.error),
        "unexplained": agreement.unexplained * math.sqrt(agreement.error),
    }


def _tamed(log_odds: Tensor) -> Tensor:
    """Far out, log odds differ by orders of magnitude that say little."""
    return torch.asinh(log_odds / 2)


def _log_odds(rate: float) -> float:
    return math.log((rate + _LEAST_RATE) / (1 - rate + _LEAST_RATE))
