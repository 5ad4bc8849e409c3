"""From evidence to each label's chance of being wrong, and a range for the noise rate."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, class_sizes, is_trusted, mean_top_k, sample_of
from lightning_symnoise._scoring.candidates import Candidates
from lightning_symnoise._scoring.consensus import by_consensus
from lightning_symnoise._scoring.evidence import Evidence
from lightning_symnoise._scoring.noise_model import MOST_ROWS, NoiseFit, fit_noise
from lightning_symnoise._scoring.resemblance import ByResemblance
from lightning_symnoise._scoring.terms import (
    HELD_OUT,
    IN_SAMPLE,
    Agreement,
    is_misspecified,
    is_saturated,
    range_terms,
    score_terms,
    widened_top,
)

LEAST_SKILL = 3.0  # a log likelihood ratio: the predictions explain the labels 20 times as well
_LEEWAY = 5.0  # in log odds; less begins to cost accuracy on the benchmark
_USUAL_RATE = 0.1  # stands in for the estimate where nothing was learnt


@dataclass(frozen=True)
class Scores:
    """What the evidence says of each of N labels.

    Attributes:
        chance: ``[N]`` that the label is wrong; 0 for a row that is not judged, or is trusted.
        judged: ``[N]`` whether a row has a label and a prediction.
        others: The likeliest true classes, and their probabilities, if the label is wrong.
        rate_range: A 90% range for the share of wrong labels among the judged rows.
        learnt: Whether the predictions fit the labels better than chance.
        never_predicted: The classes that some rows have, and no model predicts.
        misspecified: Whether the model errs where it is most confident, so that the range starts at
            0.
        by_class: False where rows have targets with parts, and class 1 only stands for an edit.
        droppable: Whether a row that is surely wrong may be dropped.
    """

    chance: Tensor
    judged: Tensor
    others: TopK
    rate_range: tuple[float, float]
    learnt: bool
    never_predicted: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    misspecified: bool = False
    by_class: bool = True
    droppable: bool = True

    @property
    def rate(self) -> float:
        return float(self.chance.sum(dtype=torch.float64)) / max(int(self.judged.sum()), 1)

    @property
    def best_other(self) -> Tensor:
        return self.others.classes[:, 0]

    @property
    def share(self) -> Tensor:
        """The probability of `best_other`, if the label is wrong."""
        return self.others.probabilities[:, 0]

    def unbounded(self) -> "Scores":
        """For evidence of a kind that the regressions were not fitted to."""
        return replace(self, rate_range=(0.0, 1.0))


@cache
def coefficients() -> dict[str, dict[str, dict[str, float]]]:
    """By the kinds of evidence, by regression and by term. `fit_scorer.py` writes them."""
    return json.loads(resources.files(__package__).joinpath("coefficients.json").read_text("utf-8"))


def score(evidence: Evidence) -> Scores:
    judged, size = evidence.judged, len(evidence.labels)
    part = evidence if judged.all() else evidence.rows(judged)
    labels, trusted = part.labels, is_trusted(part.labels, part.trusted)
    if not (fits := fit_kinds(part)):
        none = TopK(torch.full((size, 1), -1, dtype=torch.int32), torch.zeros(size, 1))
        return Scores(torch.zeros(size), judged, none, (0.0, 1.0), learnt=False)
    first, weights = next(iter(fits.values())), coefficients()["+".join(fits)]
    if learnt := first.model.skill > LEAST_SKILL:
        chance = _sum(weights["score"], score_terms(fits, labels)).clamp_(*bounds(fits)).sigmoid_()
    else:  # the order of the rows may still mean something
        chance = _USUAL_RATE * (1 - torch.tanh(first.margin / 8) / 2)
    chance.masked_fill_(trusted, 0)
    rate, terms = float(chance.mean()), range_terms(chance, Agreement.of(first, labels)).items()
    below, above = (max(float(_sum(weights[end], terms)), 0) for end in ("below", "above"))
    misspecified = is_misspecified(first, labels) or all(map(is_saturated, part.models))

    alternatives = [fit.others for fit in fits.values()]
    others = alternatives[0] if len(fits) == 1 else mean_top_k(alternatives, part.num_classes)
    predicted = sum(class_sizes(fit.predicted, part.num_classes) for fit in fits.values())
    low = 0.0 if misspecified else max(rate - below, 0.0)
    high = min(widened_top(first, labels, rate + above), 1.0)
    if learnt and not misspecified:
        chance, (low, high) = by_consensus(part, chance, (low, high), trusted)
    return Scores(
        _spread(chance, judged, 0),
        judged,
        TopK(_spread(others.classes.int(), judged, -1), _spread(others.probabilities, judged, 0)),
        (low, high) if learnt else (0.0, 1.0),
        learnt,
        ((class_sizes(labels, part.num_classes) > 0) & (predicted == 0)).nonzero()[:, 0],
        misspecified,
    )


def fit_kinds(evidence: Evidence) -> dict[str, NoiseFit]:
    """Of judged rows alone. Held-out evidence comes first, and one class gives no fit."""
    labels, classes, fits = evidence.labels, evidence.num_classes, {}
    if (class_sizes(labels, classes) > 0).sum() < 2:
        return {}
    trusted = is_trusted(labels, evidence.trusted)
    if evidence.held_out:
        models = [*evidence.held_out, *filter(None, [evidence.zero_shot])]
        fits[HELD_OUT] = fit_noise(models, labels, classes, trusted)
    if evidence.in_sample is not None:
        fits[IN_SAMPLE] = fit_noise([evidence.in_sample], labels, classes, trusted, evidence.early)
    return fits


def bounds(fits: Mapping[str, NoiseFit]) -> tuple[Tensor, Tensor]:
    """The log odds that the regression may give: it corrects Bayes' rule, and cannot overrule it.

    That keeps it sound on evidence unlike any that it was fitted to.
    """
    first = next(iter(fits.values()))
    both = first.by_class, first.by_resemblance
    return torch.minimum(*both) - _LEEWAY, torch.maximum(*both) + _LEEWAY


def has_skill(evidence: Evidence) -> bool:
    """Whether held-out predictions fit the labels better than chance."""
    rows = evidence.judged.nonzero()[:, 0]
    part = evidence.rows(rows[sample_of(len(rows), MOST_ROWS)])
    shares = class_sizes(part.labels, part.num_classes) / max(len(part.labels), 1)
    if (shares > 0).sum() < 2:
        return False
    return ByResemblance.fit(Candidates.of(part.held_out, part.labels, shares)).skill > LEAST_SKILL


def _sum(weights: Mapping[str, float], terms: Iterable[tuple[str, Tensor | float]]) -> Tensor:
    return torch.as_tensor(sum(weights[name] * value for name, value in terms))


def _spread(values: Tensor, judged: Tensor, empty: int) -> Tensor:
    if len(values) == len(judged):
        return values
    result = values.new_full((len(judged), *values.shape[1:]), empty)
    result[judged] = values
    return result
