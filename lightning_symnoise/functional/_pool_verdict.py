"""From the members' beliefs to one verdict on each label. docs/pool-verdicts.md says why."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import (
    Flow,
    class_sizes,
    lost_classes,
    rank_within,
    surest,
)
from lightning_symnoise.functional._hst import Belief, low_entropy_test, mean_belief, unanimous_test
from lightning_symnoise.functional._verdict import LEADING_CLASSES, Verdict

Rule = Literal["auto", "mean", "unanimous"]

# Shares of each predicted class. The pool hardly errs on the first, so a label that disagrees there
# is a plain error. But a wrong label makes members less sure, so rates are read from the second.
_SUREST, _SURE = 0.5, 0.85
_DEEP = 1.8  # the mean margin against disputed labels, where they stand apart from the rest


class Case(NamedTuple):
    """What the mean of the members holds against the labels.

    Attributes:
        rivals: ``[N]`` the likeliest other class that some row has, or -1.
        margins: ``[N]`` the log odds of the label against its rival; infinite if there is none.
        budgets: ``[K]`` how many rows of each class can be put down to noise.
        rows: How many have a label and a belief.
        disputed: The share of those with a negative margin.
        floor: The share of wrong labels among the rows that the pool is surest of.
        depth: How far the disputed rows' margins are below 0, on average.
        learnt: Whether the members have learnt the classes, as opposed to nothing or single rows.
        weak: Whether they get so many rows wrong that no suggestion can be trusted.
    """

    rivals: Tensor
    margins: Tensor
    budgets: Tensor
    rows: int
    disputed: float
    floor: float
    depth: float
    learnt: bool
    weak: bool


def weigh_pool(
    mean: Belief, labels: Tensor, num_classes: int, noise_rate: float | None, informative: bool
) -> Case:
    """``informative`` is whether neighbouring inputs share their labels more than by chance."""
    rivals, against = rivals_of(mean, labels, num_classes)
    margins = torch.full_like(against, torch.inf)
    rows = ((labels >= 0) & (mean.classes[:, 0] >= 0)).nonzero()[:, 0]
    if not len(rows):
        return Case(rivals, margins, torch.zeros(num_classes), 0, 0.0, 0.0, 0.0, False, False)
    given, rival, own, against = labels[rows], rivals[rows], mean.of(labels)[rows], against[rows]
    # A label that is not listed gets its share of what is left.
    left = (1 - mean.probabilities[rows].sum(1)) / num_classes
    raw = (own.maximum(left).clamp(min=1e-12) / against.clamp(min=1e-12)).log()
    raw = raw.masked_fill(rival < 0, torch.inf)
    predicted = torch.where(raw < 0, rival, given)
    sureness = mean.probabilities[rows, 0] - mean.probabilities[rows, 1]
    core, sure = (surest(predicted, sureness, share) for share in (_SUREST, _SURE))
    wrong = sure & (raw < 0)

    flow = Flow(predicted[wrong], given[wrong], class_sizes(predicted[sure], num_classes))
    margins[rows] = raw - flow.shift(given, rival.clamp(min=0))

    found = class_sizes(given[wrong], num_classes)
    floor = int((core & wrong).sum()) / int(core.sum())
    disputed = int((raw < 0).sum()) / len(rows)
    depth = -float(raw[raw < 0].mean()) if disputed else 0.0
    # A network that only memorises is never firmly against many labels.
    firm = floor > 0.5 * disputed and depth > _DEEP
    # Weak features inflate an estimated rate, so narrow disputes are also held against the floor.
    weak = (depth < _DEEP and disputed - floor > 0.15) or (depth < 1.3 and disputed > 0.45)
    weak |= noise_rate is not None and disputed > noise_rate + 0.25
    return Case(
        rivals,
        margins,
        budgets=1.3 * (found + 2 * found.sqrt()) / _SURE,
        rows=len(rows),
        disputed=disputed,
        floor=floor,
        depth=depth,
        learnt=(informative or firm) and is_ahead(disputed, labels, noise_rate or 0.0),
        weak=weak,
    )


def default_test(mean: Belief, labels: Tensor, case: Case) -> Verdict:
    """Flag the margins below a cut, and relabel the clear cases among them."""
    cut = _cut(case)
    suspects = ((case.margins < cut) & case.learnt).nonzero()[:, 0]
    margins, owners = case.margins[suspects], labels[suspects]
    # A class without plain errors is hard or rare rather than noisy.
    ranks, budgets = rank_within(owners, margins), case.budgets[owners]
    # The less of the dispute plain errors explain, the more it could as well be hard data.
    explained = case.floor / max(case.disputed, 1e-6)
    deep = (margins < min(cut, 0) - 1.5 * (1 - _ramp(explained, 0.2, 0.5))) & (explained > 0.2)
    flagged, clear = torch.zeros(2, len(labels), dtype=torch.bool)
    flagged[suspects], clear[suspects] = ranks <= 3 * budgets, deep & (ranks < budgets)
    # Not a logistic curve, which float32 would round to 1 for all of the worst rows.
    chance = 0.5 + (cut - case.margins).atan() / math.pi
    relabel = spared(clear, labels, case)
    return verdict(mean, labels, flagged, relabel, case.rivals, chance)


def paper_test(
    beliefs: Sequence[Belief], labels: Tensor, num_classes: int, rule: Rule, max_entropy: float
) -> Verdict:
    """One of the two tests of Section 3.3. Each flagged row takes the class that was recovered."""
    mean = mean_belief(beliefs, num_classes)
    if rule == "unanimous":
        flagged = unanimous_test(beliefs, labels)
    else:
        flagged = low_entropy_test(mean, labels, num_classes, max_entropy)
    rivals, chances = rivals_of(mean, labels, num_classes)
    suspicion = (1 + chances - mean.of(labels)) / 2
    return verdict(mean, labels, flagged, rivals == mean.classes[:, 0], rivals, suspicion)


def rivals_of(mean: Belief, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each row's likeliest other class among those that some row has, and its probability."""
    present = class_sizes(labels, num_classes) > 0
    return Belief(mean.classes, mean.probabilities * present[mean.classes]).best_but(labels)


def spared(relabel: Tensor, labels: Tensor, case: Case) -> Tensor:
    """``relabel`` without the classes that it would all but erase, and empty for a weak pool."""
    lost = lost_classes(labels, relabel | (case.margins < 0), len(case.budgets))
    return relabel & ~lost[labels] & (not case.weak)


def _cut(case: Case) -> float:
    """The margin below which a label is flagged."""
    # Where wrong labels stand far apart, the rows near 0 are merely hard.
    cut = -0.9 * _ramp(case.depth, 0.5, 3.5)
    # People err on ambiguous rows, and members learn many of those errors. That shows as a wide
    # dispute which plain errors don't explain, and then wrong labels lie on both sides of 0.
    floor, disputed = case.floor, case.disputed
    blurred = _ramp(disputed / max(floor, 1e-6), 4.5, 6) * _ramp(disputed - floor, 0.04, 0.06)
    cut += (1 - cut) * blurred
    # Clean labels are disputed too while members learn, but leave next to no plain errors.
    times = min(2 + 1500 * max(floor - 2 / max(1, case.rows), 0), 4 + 12 * blurred)
    most = math.ceil(case.rows * (0.0005 + times * floor))
    if most < int((case.margins < cut).sum()):
        cut = float(case.margins.kthvalue(most + 1).values)
    return cut if floor > 0.002 else min(cut, -1.0)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


def verdict(
    mean: Belief, labels: Tensor, flagged: Tensor, relabel: Tensor, rivals: Tensor, chance: Tensor
) -> Verdict:
    """Put a verdict together. ``chance`` orders the rows among the flagged and among the rest."""
    judged = (labels >= 0) & (mean.classes[:, 0] >= 0)
    flagged = flagged & judged
    suggested = torch.where(flagged, rivals, labels)
    # Squeezed rather than clipped, so that rows on the wrong side of one half keep their order.
    squeezed = 0.5 + 1e-3 * torch.where(flagged, chance + 1e-3, chance - 1)
    score = torch.where(flagged, chance.maximum(squeezed), chance.minimum(squeezed))
    return Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel & flagged & (rivals >= 0),
        score=(score * judged).clamp(0, 1),
        mass=mean.of(suggested),
        classes=mean.classes[:, :LEADING_CLASSES],
        weights=mean.probabilities[:, :LEADING_CLASSES],
        noise_rate=int(flagged.sum()) / max(1, int(judged.sum())),
        window=(0, 0),
    )


def guessing_error(labels: Tensor) -> float:
    """The error of always answering with the largest class. Blanks don't count."""
    sizes = labels[labels >= 0].bincount(minlength=1)
    return 1 - int(sizes.max()) / max(1, int(sizes.sum()))


def is_ahead(error: float, labels: Tensor, noise_rate: float = 0.0) -> bool:
    """Whether a training error is clearly below that of guessing, as far as the noise allows."""
    guessing = guessing_error(labels)
    goal = 0.85 * guessing + 0.15 * noise_rate * (noise_rate < guessing)
    return error < goal or 1 - error > 2 * (1 - guessing)
