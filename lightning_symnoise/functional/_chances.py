"""From a ranking and an expected number of wrong labels to a probability for each row."""

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.functional._ordering import stable_order
from lightning_symnoise.functional._remedies import best_threshold
from lightning_symnoise.functional._vote import row_chunks

# The slope, in log odds a logit, where plain errors explain every dispute and have a spread of 1.
_STEEPNESS = 4.0
# Log odds beyond this grow slowly: margins have outliers, which a logistic curve would deny.
_TAIL = 6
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

    low, high = float(odds.min()) - 50, float(odds.max()) + 50
    scaled = (odds / _TAIL).numpy()
    parts = [scaled[chunk] for chunk in row_chunks(len(scaled), 16)]
    with np.errstate(over="ignore"):
        for _ in range(24):
            middle = (low + high) / 2
            total = sum(_curve_sum(part - middle / _TAIL) for part in parts)
            low, high = (middle, high) if total > expected else (low, middle)
    return dealt(((odds - high) / _TAIL).asinh_().mul_(_TAIL).sigmoid_(), -margins)


def _curve_sum(values: np.ndarray) -> float:
    """The sum of ``sigmoid(_TAIL * asinh(values))``, without the cost of either function."""
    root = np.sqrt(values * values + 1) - values  # exp(-asinh(values))
    against = root * root
    for _ in range(_TAIL - 2):
        against *= root
    against += 1
    return float((1 / against).sum())


def dealt(scores: Tensor, *keys: Tensor) -> Tensor:
    """The same scores, dealt out so that the highest keys get the highest. The first key leads.

    Rows tie only if all their keys do: where float32 would round two scores to one, the lower
    moves down by the smallest step.
    """
    if len(scores) == 0:
        return scores
    order = stable_order(keys[-1], descending=True)
    for key in reversed(keys[:-1]):
        order = order[stable_order(key[order], descending=True)]
    ordered = (key.index_select(0, order) for key in keys)
    fresh = torch.stack([key != key.roll(1) for key in ordered]).any(0)
    fresh[:1] = True
    groups = fresh.cumsum(0) - 1
    ranked = torch.from_numpy(np.sort(scores.numpy())[::-1].astype(np.float64))
    shared = (groups.bincount(ranked) / groups.bincount()).float()
    # Positive floats are ordered as their bits are.
    steps = torch.arange(len(shared))
    bits = (shared.view(torch.int32) + steps).cummin(0).values - steps
    apart = bits.maximum(steps.flip(0)).int().view(torch.float32)
    return torch.empty(len(scores)).index_copy_(0, order, apart[groups])


def lower_share(margins: Tensor) -> float:
    """The weight of the lower of two normal curves of one width that are fitted to the margins."""
    values = np.sort(margins.numpy())[:: 1 + len(margins) // 100_000].astype(np.float64)
    lower = (values < 0).astype(np.float64).clip(1e-6, 1 - 1e-6)
    # Once centred, the upper curve's sums follow from the lower one's.
    values -= values.mean()
    rows, squares = len(values), float(np.square(values).sum())
    with np.errstate(over="ignore"):
        for _ in range(30):
            size, moment = float(lower.sum()), float((lower * values).sum())
            below, above = size + 1e-12 * rows, max(rows - size, 0) + 1e-12 * rows
            low, high = moment / below, -moment / above
            variance = max(squares - below * low**2 - above * high**2, 0) / rows + 1e-6
            slope = (high - low) / variance
            lower = 1 / (1 + above / below * np.exp(slope * (values - (low + high) / 2)))
    return float(lower.mean())


def worth_flagging(scores: Tensor) -> Tensor:
    """``[N]`` the top rows with the best expected F1, short of those that are probably right."""
    return scores > best_threshold(scores, _LEAST_SUSPECT)


def mean_score(scores: Tensor, judged: Tensor) -> float:
    """The expected share of wrong labels among the judged rows."""
    return float(scores.double().sum()) / max(1, int(judged.sum()))
