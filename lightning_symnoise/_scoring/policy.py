"""From scores to actions: flag for the best F1, and change only what is safe at the lowest rate."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.scorer import Scores
from lightning_symnoise.functional._classes import class_sizes

# On clean labels the best F1 is near 0, and would be had by flagging rows that are all but right.
LEAST_FLAGGED = 0.15
# A power of 1 is Bayes' rule. But where the rate is lower than estimated, it is the surest suspects
# that were hard samples. This is the least power at which no run of the benchmark lost 2 points.
_CAUTION = 4
_SURELY_WRONG = 0.9  # to drop a row
_LEAST_SHARE = 0.5  # to relabel one, its best other class must outweigh the rest together
_FEWEST_KEPT = 5  # rows that show that the model knows a class


class Actions(NamedTuple):
    """``[N]`` each, but for ``unidentified`` ``[K]``, the classes that no change may touch."""

    suggested: Tensor
    flagged: Tensor
    relabel: Tensor
    drop: Tensor
    unidentified: Tensor


def decide(scores: Scores, labels: Tensor, num_classes: int) -> Actions:
    flagged = (scores.chance >= best_threshold(scores.chance)) & scores.learnt
    rows = flagged.nonzero()[:, 0]
    given, other, share = labels[rows], scores.best_other[rows].long(), scores.share[rows]
    kept = class_sizes(labels[scores.judged & ~flagged], num_classes)
    unidentified = _unidentified(kept, given, other)

    chance = _at_lowest_rate(scores.chance[rows], scores.rate, scores.rate_range[0])
    safe = ~unidentified[given] & ~(unidentified[other] & (other >= 0))
    relabel = safe & (other >= 0) & (share >= _LEAST_SHARE) & (chance * share > 1 - chance)
    drop = safe & ~relabel & (chance >= _SURELY_WRONG)
    return Actions(
        suggested=labels.index_put((rows,), other),
        flagged=flagged,
        relabel=flagged.index_put((rows,), relabel),
        drop=flagged.index_put((rows,), drop),
        unidentified=unidentified,
    )


def best_threshold(chance: Tensor, least: float = LEAST_FLAGGED) -> float:
    """The lowest score to flag for the best expected F1, which is half of that F1."""
    top = np.sort(chance[chance >= least].numpy())[::-1]
    sizes = np.arange(1, len(top) + 1) + float(chance.sum(dtype=torch.float64))
    half = np.cumsum(top, dtype=np.float64) / sizes
    return float(half.max(initial=least))


def _at_lowest_rate(chance: Tensor, rate: float, low: float) -> Tensor:
    """Lower the odds by the ratio of the range's bottom to the estimate, as a prior would."""
    factor = (low * (1 - rate) / max(rate * (1 - low), 1e-12)) ** _CAUTION
    return (factor * chance / (factor * chance + 1 - chance)).nan_to_num()


def _unidentified(kept: Tensor, given: Tensor, other: Tensor) -> Tensor:
    """Noise can be undone only where a class's own label is its commonest, on enough rows."""
    size, named = len(kept), other >= 0
    pairs, counts = (other[named] * size + given[named]).unique(return_counts=True)
    most_from_one = torch.zeros_like(kept).scatter_reduce(0, pairs // size, counts, "amax")
    lost = given.bincount(minlength=size)
    return (kept < lost.clamp(max=_FEWEST_KEPT)) | (kept < most_from_one)
