"""What a zero-shot model adds to the noise rate: it tells people's errors from hard samples.

Models that learn from the labels alone take some of the errors on hard samples for their own. Two
models seldom make the same error, so where they agree, a disputed label is mostly wrong.
"""

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes, mean_top_k
from lightning_symnoise._scoring.evidence import Evidence

_MOST_SHIFT = 10.0  # in log odds


def by_consensus(
    evidence: Evidence, chance: Tensor, rate_range: tuple[float, float], trusted: Tensor
) -> tuple[Tensor, tuple[float, float]]:
    """Raise all odds alike, until the agreed rows have as many errors as they have disputes."""
    from scipy.optimize import brentq

    if evidence.zero_shot is None:
        return chance, rate_range
    size, labels = evidence.num_classes, evidence.labels
    named = evidence.zero_shot.top.classes[:, 0].long()
    trained = mean_top_k([one.top for one in evidence.held_out], size).classes[:, 0].long()
    agreed = (named == trained) & (named >= 0)
    counted, odds = agreed & ~trusted, chance.double().logit()
    wanted = float((named != labels)[counted].double().mean()) - _joint_error(named, trained, size)

    def excess(shift: float) -> float:
        return float((odds[counted] + shift).sigmoid().mean()) - wanted

    if not excess(0) < 0:
        return chance, rate_range
    shift = brentq(excess, 0, _MOST_SHIFT) if excess(_MOST_SHIFT) > 0 else _MOST_SHIFT
    raised = (odds + shift).sigmoid().float()
    before, after, (low, high) = float(chance.mean()), float(raised.mean()), rate_range
    # A label that both models confirm is taken to be right.
    unconfirmed = float((~agreed | (named != labels)).double().mean())
    high = max(min(high + after - before, unconfirmed), high, after)
    return raised, (low * after / max(before, 1e-12), high)


def _joint_error(first: Tensor, second: Tensor, size: int) -> float:
    """The share of agreed rows on which both err, were they to err independently and as often,
    and always towards one class. Agreement by luck counts for nothing."""
    known = (first >= 0) & (second >= 0)
    shares = [class_sizes(one[known], size).double() / known.sum() for one in (first, second)]
    apart = (first != second)[known].double().mean() / (1 - shares[0] @ shares[1])
    return float((apart / 2) ** 2 / (1 - apart)) if apart < 1 else torch.inf
