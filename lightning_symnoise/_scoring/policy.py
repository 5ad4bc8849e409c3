"""From scores to actions: flag as if at the top of the range, and change as if at its bottom."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes
from lightning_symnoise._scoring.scorer import Scores

# On clean labels the best F1 is near 0, and would be had by flagging rows that are all but right.
LEAST_FLAGGED = 0.15
# Hard rows alone can put the bottom of a range at a few percent, and then it is the most confident
# suspects that are right. Below this bottom, changes need more than Bayes' rule asks. It is the
# least at which no run of the benchmark lost two points.
_FIRM_BOTTOM = 0.12
SURELY_WRONG = 0.9  # to drop a row
_LEAST_SHARE = 0.5  # to relabel one, its best other class must outweigh the rest together
_FEWEST_KEPT = 5  # rows that show that the model knows a class


class Actions(NamedTuple):
    """``[N]`` each, but for ``unidentified`` ``[K]``, the classes that no change may touch."""

    suggested: Tensor
    flagged: Tensor
    relabel: Tensor
    drop: Tensor
    unidentified: Tensor


def choose_actions(
    scores: Scores, labels: Tensor, num_classes: int, least: float = LEAST_FLAGGED
) -> Actions:
    rate, (low, high) = scores.rate, scores.rate_range
    raised = _with_odds(scores.chance, max(_odds_ratio(high, rate), 1) if high < 1 else 1)
    flagged = (scores.chance >= least) & (raised >= best_threshold(raised)) & scores.learnt
    rows = flagged.nonzero()[:, 0]
    given, other, share = labels[rows], scores.best_other[rows].long(), scores.share[rows]
    kept = class_sizes(labels[scores.judged & ~flagged], num_classes)
    unidentified = _unidentified(kept, given, other if scores.by_class else given)

    safe = ~unidentified[given] & ~(unidentified[other] & (other >= 0))
    # The suspects that are not safe to change may all be right, and so are no evidence of noise.
    low = max(low - float(scores.chance[rows[~safe]].sum()) / max(int(scores.judged.sum()), 1), 0)
    caution = max(_FIRM_BOTTOM / max(low, 1e-6), 1)
    chance = _with_odds(scores.chance[rows], min(_odds_ratio(low, rate), 1) ** caution)
    relabel = safe & (other >= 0) & (share >= _LEAST_SHARE) & (chance * share > 1 - chance)
    drop = safe & ~relabel & (chance >= SURELY_WRONG) & scores.droppable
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


def _odds_ratio(end: float, rate: float) -> float:
    """What Bayes' rule multiplies each row's odds by, if the noise rate is ``end`` after all."""
    return (end * (1 - rate) + 1e-12) / (rate * (1 - end) + 1e-12)


def _with_odds(chance: Tensor, factor: float) -> Tensor:
    return torch.where(chance == 1, chance, factor * chance / (factor * chance + 1 - chance))


def _unidentified(kept: Tensor, given: Tensor, other: Tensor) -> Tensor:
    """Noise can be undone only where a class's own label is its commonest, on enough rows."""
    size, named = len(kept), other >= 0
    pairs, counts = (other[named] * size + given[named]).unique(return_counts=True)
    most_from_one = torch.zeros_like(kept).scatter_reduce(0, pairs // size, counts, "amax")
    lost = given.bincount(minlength=size)
    return (kept < lost.clamp(max=_FEWEST_KEPT)) | (kept < most_from_one)
