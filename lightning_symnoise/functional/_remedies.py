"""Which rows to flag once scores are calibrated, and what to do with each."""

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.functional._logistic import mode

# On clean labels the best F1 is near 0, and would be had by flagging rows that are all but right.
_LEAST_FLAGGED = 0.2
_SURELY_WRONG = 0.8


def best_threshold(chance: Tensor, least: float = _LEAST_FLAGGED) -> float:
    """The lowest score to flag for the best expected F1, which is half of that F1."""
    top = np.sort(chance[chance >= least].numpy())[::-1]
    sizes = np.arange(1, len(top) + 1) + float(chance.sum(dtype=torch.float64))
    half = np.cumsum(top, dtype=np.float64) / sizes
    return float(half.max(initial=least))


def rivals(
    labels: Tensor, suggested: Tensor, classes: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's likeliest class besides its label, or -1, and its share of the others' weight."""
    # The weights are rounded, so a little may seem to be missing.
    unlisted = (1 - 1e-6 - weights.sum(1)).clamp(min=0)
    others = weights * ((classes != labels[:, None]) & (classes >= 0))
    heaviest, place = others.max(1, keepdim=True)
    rival = torch.where(heaviest > 0, classes.gather(1, place), -1)[:, 0]
    rival = torch.where((suggested != labels) & (suggested >= 0), suggested, rival)
    own = (others * (classes == rival[:, None])).sum(1)
    return rival, (own / (others.sum(1) + unlisted)).nan_to_num()


def remedies(
    labels: Tensor,
    flagged: Tensor,
    chance: Tensor,
    raw: Tensor,
    rival: Tensor,
    share: Tensor,
    checked: Tensor,
    answers: Tensor,
) -> tuple[Tensor, Tensor]:
    """Which of the rows ``flagged`` to relabel, and which to drop.

    ``chance``, the uncalibrated score ``raw``, ``rival`` and ``share`` have an entry for each
    flagged row. ``flagged`` rises, and holds every row of ``checked`` whose label is wrong.
    """
    wrong = answers != labels[checked]
    found = torch.searchsorted(flagged, checked[wrong])
    right = _chance_of_rival(share, raw, rival, found, answers[wrong])
    # A suggestion must beat the label clearly, as both chances rest on few answers.
    margin = min(2 / len(checked) ** 0.5, 0.7)
    relabel = (right >= 0.5) & (chance * right > 1 - chance + margin)
    drop = ~relabel & (chance >= _SURELY_WRONG)

    # A rare class has few answers or none, so the others' may condemn it though it is only hard.
    given, size = labels[flagged], int(torch.cat([labels, rival]).max()) + 1
    loss = given[relabel | drop].bincount(minlength=size) - rival[relabel].bincount(minlength=size)
    shrinks = 2 * loss > labels[labels >= 0].bincount(minlength=size)
    backing = torch.zeros(size).index_add(0, labels[checked], wrong * 2.0 - 1)
    spared = (shrinks & (backing < 2))[given]
    return relabel & ~spared, drop & ~spared


def _chance_of_rival(
    share: Tensor, raw: Tensor, rival: Tensor, found: Tensor, answers: Tensor
) -> Tensor:
    """The chance that the rival is the true class, given that the label is wrong."""
    odds = share.double().logit(eps=0.05)
    features = torch.stack([torch.ones_like(odds), odds / 3, raw.double().logit(eps=0.02) / 4], 1)
    # "No class fits" counts against the rival, unless the person never names a class at all.
    told = (rival[found] >= 0) & (answers >= 0).any()
    rows, hits = found[told], (rival[found] == answers)[told].double().numpy()
    centre = 0.7 * odds
    weights, _ = mode(centre[rows].numpy(), features[rows].numpy(), hits, np.ones(len(rows)))
    return (centre + features @ torch.from_numpy(weights)).sigmoid() * (rival >= 0)
