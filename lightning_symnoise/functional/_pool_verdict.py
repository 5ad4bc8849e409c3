"""From the members' beliefs to one verdict on each label. docs/pool-verdicts.md says why."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from lightning_symnoise.functional._chances import mean_score
from lightning_symnoise.functional._evidence import class_sizes
from lightning_symnoise.functional._hst import Belief, low_entropy_test, unanimous_test
from lightning_symnoise.functional._verdict import LEADING_CLASSES, Verdict
from lightning_symnoise.functional._weighing import DEEP, Case, Readings

Rule = Literal["auto", "mean", "unanimous"]


def read_belief(mean: Belief, labels: Tensor, num_classes: int) -> Readings:
    rivals, against = rivals_of(mean, labels, num_classes)
    # A label that is not listed gets its share of what is left.
    own = mean.of(labels).maximum((1 - mean.probabilities.sum(1)) / num_classes)
    margins = (own.clamp(min=1e-12) / against.clamp(min=1e-12)).log()
    return Readings(
        labels=labels,
        rivals=rivals.masked_fill(labels < 0, -1),
        margins=margins,
        clarity=(against / (1 - own).clamp(min=1e-4)).clamp(max=1),
        predicted=torch.where(margins < 0, rivals, labels),
        sureness=mean.probabilities[:, 0],
    )


def has_learnt(case: Case, noise_rate: float | None, informative: bool) -> bool:
    """Whether the members have learnt the classes, as opposed to nothing or single rows.

    ``informative`` is whether neighbouring inputs share their labels more than by chance.
    """
    # A network that only memorises is never firmly against many labels.
    firm = case.explained > 0.5 and case.depth > DEEP
    return (informative or firm) and is_ahead(case.disputed, case.labels, noise_rate or 0.0)


def is_underfit(case: Case, noise_rate: float | None) -> bool:
    """Whether the members dispute so much that even their plain errors are often their own."""
    if case.depth < 1 and case.disputed > 0.45:
        return True
    return noise_rate is not None and case.disputed > noise_rate + 0.25


def paper_test(
    beliefs: Sequence[Belief],
    mean: Belief,
    labels: Tensor,
    num_classes: int,
    rule: Rule,
    max_entropy: float,
) -> Tensor:
    """``[N]`` the flags of one of the two tests of Section 3.3."""
    if rule == "unanimous":
        return unanimous_test(beliefs, labels)
    return low_entropy_test(mean, labels, num_classes, max_entropy)


def rivals_of(mean: Belief, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each row's likeliest other class among those that some row has, and its probability."""
    present = class_sizes(labels, num_classes) > 0
    return Belief(mean.classes, mean.probabilities * present[mean.classes]).best_but(labels)


def verdict(
    mean: Belief,
    labels: Tensor,
    rivals: Tensor,
    score: Tensor,
    flagged: Tensor,
    relabel: Tensor,
    drop: Tensor | None = None,
) -> Verdict:
    judged = (labels >= 0) & (mean.classes[:, 0] >= 0)
    flagged = flagged & judged
    suggested = torch.where(flagged, rivals, labels)
    return Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel & flagged & (rivals >= 0),
        score=score * judged,
        mass=mean.of(suggested),
        classes=mean.classes[:, :LEADING_CLASSES],
        weights=mean.probabilities[:, :LEADING_CLASSES],
        noise_rate=mean_score(score * judged, judged),
        window=(0, 0),
        drop=None if drop is None else drop & flagged,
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
