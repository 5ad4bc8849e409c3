"""From a ranking and an expected number of wrong labels to a probability for each row."""

import torch
from torch import Tensor

from lightning_symnoise.functional._remedies import best_threshold

# The slope, in log odds a logit, where plain errors explain every dispute and have a spread of 1.
_STEEPNESS = 4.0
# Log odds beyond this grow slowly: margins have outliers, which a logistic curve would deny.
_TAIL = 6.0
_LEAST_SUSPECT = 0.3


def chances(margins: Tensor, expected: float, explained: float) -> Tensor:
    """``[N]`` probabilities that fall with the margin, and add up to ``expected``.

    Right and wrong labels overlap the more, the less of the dispute is ``explained`` by plain
    errors, and the more the suspects' margins spread. The curve is flatter by both.
    """
    suspects = margins.topk(max(round(expected), 1), largest=False).values
    # Padded, since a few rows have no spread.
    spread = (float(suspects.var(correction=0)) + 0.1) ** 0.5
    odds = -_STEEPNESS * min(max(explained, 0.25), 1) / spread**0.5 * margins

    def curve(middle: float) -> Tensor:
        return ((odds - middle) / _TAIL).asinh_().mul_(_TAIL).sigmoid_()

    low, high = float(odds.min()) - 50, float(odds.max()) + 50
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if curve(middle).sum() > expected else (low, middle)
    return dealt(curve(high), -margins)


def dealt(scores: Tensor, *keys: Tensor) -> Tensor:
    """The same scores, dealt out so that the highest keys get the highest. The first key leads.

    Rows tie only if all their keys do: where float32 would round two scores to one, the lower
    moves down by the smallest step.
    """
    if len(scores) == 0:
        return scores
    order = torch.arange(len(scores))
    for key in reversed(keys):
        order = order[key[order].double().argsort(descending=True, stable=True)]
    fresh = torch.stack([key[order] != key[order].roll(1) for key in keys]).any(0)
    fresh[:1] = True
    groups = fresh.cumsum(0) - 1
    ranked = scores.double().sort(descending=True).values
    shared = (groups.bincount(ranked) / groups.bincount()).float()
    # Positive floats are ordered as their bits are.
    steps = torch.arange(len(shared))
    bits = (shared.view(torch.int32) + steps).cummin(0).values - steps
    apart = bits.maximum(steps.flip(0)).int().view(torch.float32)
    return torch.empty(len(scores)).index_copy_(0, order, apart[groups])


def lower_share(margins: Tensor) -> float:
    """The weight of the lower of two normal curves of one width that are fitted to the margins."""
    margins = margins.sort().values[:: 1 + len(margins) // 100_000]
    lower = (margins < 0).double().clamp(1e-6, 1 - 1e-6)
    for _ in range(30):
        weights = torch.stack([lower, 1 - lower]) + 1e-12
        sizes = weights.sum(1, keepdim=True)
        squares = (margins - (weights * margins).sum(1, keepdim=True) / sizes).square()
        variance = (weights * squares).sum() / len(margins) + 1e-6
        lower = (sizes.log() - squares / variance / 2).softmax(0)[0]
    return float(lower.mean())


def worth_flagging(scores: Tensor) -> Tensor:
    """``[N]`` the top rows with the best expected F1, short of those that are probably right."""
    return scores > best_threshold(scores, _LEAST_SUSPECT)


def mean_score(scores: Tensor, judged: Tensor) -> float:
    """The expected share of wrong labels among the judged rows."""
    return float(scores.double().sum()) / max(1, int(judged.sum()))
