"""From the members' beliefs to one verdict on each label."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from lightning_symnoise.functional._hst import Belief, low_entropy_test, mean_belief, unanimous_test
from lightning_symnoise.functional._verdict import LEADING_CLASSES, Verdict

Rule = Literal["auto", "mean", "unanimous"]


def judge_pool(
    beliefs: Sequence[Belief], labels: Tensor, num_classes: int, rule: Rule, max_entropy: float
) -> Verdict:
    mean = mean_belief(beliefs, num_classes)
    if rule == "unanimous":
        flagged = unanimous_test(beliefs, labels)
    else:
        flagged = low_entropy_test(mean, labels, num_classes, max_entropy if rule == "mean" else 1)
    rivals, chances = mean.best_but(labels)
    suspicion = (1 + chances - mean.of(labels)) / 2
    return verdict(mean, labels, flagged, flagged, rivals, suspicion)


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
