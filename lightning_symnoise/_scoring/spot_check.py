"""Which rows a person should judge, and what their answers say of all the others.

The chance that a label is wrong is a smooth curve over its score, shifted for each given label,
as people err far more with some classes than with others. The fit conditions on scores and labels,
so it needs no sampling weights: rows may be chosen in any way that looks at these alone, and where
none was chosen, the curve stays as uncertain as its prior.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._scoring.logistic import Posterior, logit, mode, posterior, sigmoid

ENOUGH_ANSWERS = 40  # from here on, the answers' own fit stands alone
_NODES = 120
_MOST_GROUPS = 20
_LEAST_ANSWERS = 4
_BUMPS = 12
# Cut from each side of the rate's posterior. Less than 5%, as no prior fits every dataset.
_TAIL = 0.03
_MIX = (0.4, 0.3, 0.3)


class Calibration(NamedTuple):
    """Each row's ``chance`` of being wrong, and a 90% ``interval`` for the share that is."""

    chance: Tensor
    interval: tuple[float, float]


class _Model(NamedTuple):
    """Log-odds of ``centre + features @ w`` at the nodes, plus ``spread * v`` for each group.

    Beforehand, all of ``w`` and ``v`` are standard normal.
    """

    centre: np.ndarray
    features: np.ndarray
    spread: float

    def fit(self, hits: np.ndarray, asked: np.ndarray, generator: np.random.Generator) -> Posterior:
        groups, nodes = cells = asked.nonzero()
        design = np.column_stack([self.features[nodes], self.spread * np.eye(len(asked))[groups]])
        return posterior(self.centre[nodes], design, hits[cells], asked[cells], generator)

    def chances(self, draws: np.ndarray) -> np.ndarray:
        """``[..., groups, nodes]`` for coefficients ``[..., D]``."""
        shape, shifts = np.split(draws, [self.features.shape[1]], axis=-1)
        odds = self.centre + shape @ self.features.T
        return sigmoid(odds[..., None, :] + self.spread * shifts[..., None])


def draw_rows(score: Tensor, n: int, seed: int) -> Tensor:
    """``n`` distinct positions, or all, spread along the ranking and then shuffled."""
    generator = np.random.default_rng(seed)
    n = min(n, len(score))
    if n == 0:
        return torch.empty(0, dtype=torch.long)
    values = score.numpy()
    ordered = np.sort(values)[::-1]
    edges = np.cumsum(_inclusion(_effort(ordered), n))
    # One row from each of n stretches of equal effort, which varies less than a free draw.
    ranks = np.searchsorted(edges, np.arange(n) + generator.random(n), side="right")
    # Rounding could draw a certain row twice, or step past the end.
    steps = np.arange(n)
    ranks = np.minimum(np.maximum.accumulate(ranks - steps), len(values) - n) + steps
    # Rows that tie are drawn at random, as datasets are often sorted.
    levels, counts = np.unique(ordered[ranks], return_counts=True)
    candidates = generator.permutation(np.flatnonzero(np.isin(values, levels, kind="sort")))
    candidates = candidates[np.argsort(values[candidates], kind="stable")]
    starts = np.searchsorted(values[candidates], levels)
    places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + steps
    return torch.from_numpy(generator.permutation(candidates[places]))


def calibrate_scores(
    score: Tensor, labels: Tensor, checked: Tensor, wrong: Tensor, rate_range: tuple[float, float]
) -> Calibration:
    """Learn from the distinct positions ``checked``, of which those marked ``wrong`` are.

    Checked rows get 0 or 1. The others keep their order among the rows with the same label, and
    move from ``score`` and ``rate_range`` towards the fit in proportion to the answers.
    """
    values, rows, found = score.numpy(), checked.numpy(), wrong.numpy()
    nodes, ranks = _nodes(np.sort(values))
    groups = _groups(labels.numpy(), rows)
    shape = int(groups.max()) + 1, len(nodes)
    # A row's place on a line that holds the nodes once for each group.
    places = np.interp(values, nodes, np.arange(len(nodes))) + groups * len(nodes)
    every, asked, hits = (
        _spread(one, shape) for one in (places, places[rows], places[rows[found]])
    )

    generator = np.random.default_rng(0)
    close, free = _models(nodes, ranks, rate_range)
    near, far = close.fit(hits, asked, generator), free.fit(hits, asked, generator)
    trust = sigmoid(near.evidence - far.evidence)
    # At the mean coefficients: the mean of the chances would inflate the many rows near 0.
    curves = trust * close.chances(near.mean) + (1 - trust) * free.chances(far.mean)
    # A group may have no row at a node.
    weights = every + 1e-3 * every.sum(0)
    rising = np.concatenate([_rising(*pair) for pair in zip(curves, weights, strict=True)])
    weight = min(len(rows) / ENOUGH_ANSWERS, 1)
    chance = (1 - weight) * values + weight * np.interp(places, np.arange(len(rising)), rising)
    chance[rows] = found

    left = len(values) - len(rows)
    wrong_left = [
        np.tensordot(model.chances(part), every - asked)
        for model, fit in ((close, near), (free, far))
        for part in np.array_split(fit.draws, 20)
    ]
    shares = (np.concatenate(wrong_left) / max(left, 1)).clip(0, 1)
    totals = found.sum() + generator.binomial(left, shares)
    order = np.argsort(totals, kind="stable")
    mass = np.concatenate([trust * near.weights, (1 - trust) * far.weights])[order]
    low, high = totals[order][np.searchsorted(np.cumsum(mass), [_TAIL, 1 - _TAIL])]
    # No curve reaches 0 or 1, but labels can all be right.
    low = low if found.any() else 0
    high = len(values) if found.all() else high
    # Before the fit, the answers alone move the range: by what they add to the scores' sum.
    before = np.array(rate_range) * len(values) + found.sum() - values[rows].sum()
    before = before.clip(found.sum(), found.sum() + left)
    low, high = (1 - weight) * before + weight * np.array([low, high])
    low, high = min(low, chance.sum()), max(high, chance.sum())
    interval = float(low / len(values)), float(high / len(values))
    return Calibration(torch.from_numpy(chance).float(), interval)


def portable_model(
    score: Tensor, labels: Tensor, rows: Tensor, rate_range: tuple[float, float]
) -> dict[str, Any]:
    """As plain values, all that `calibrate_scores` needs for its interval, given answers on any of
    the distinct positions ``rows``. The review page's range.js repeats that fit.
    """
    values, given, asked = score.numpy(), labels.numpy(), rows.numpy()
    nodes, ranks = _nodes(np.sort(values))
    places = np.interp(values, nodes, np.arange(len(nodes)))
    # Only these labels can get a group of their own.
    answers = np.bincount(given[asked], minlength=given.max() + 1)
    common = np.flatnonzero(answers >= _LEAST_ANSWERS)
    groups = np.full(len(answers), len(common))
    groups[common] = np.arange(len(common))
    counts = _spread(places + groups[given] * len(nodes), (len(common) + 1, len(nodes)))
    return {
        "size": len(values),
        "sum": float(values.sum(dtype=np.float64)),
        "prior": list(rate_range),
        "labels": given[asked].tolist(),
        "scores": values[asked].astype(np.float64).round(6).tolist(),
        "places": places[asked].round(3).tolist(),
        "counts": counts.sum(0).round(3).tolist(),
        "label_counts": dict(zip(map(str, common), counts[:-1].round(3).tolist(), strict=True)),
        "models": [
            {
                "centre": model.centre.round(3).tolist(),
                "features": model.features.round(3).tolist(),
                "spread": model.spread,
            }
            for model in _models(nodes, ranks, rate_range)
        ],
        "enough": ENOUGH_ANSWERS,
        "most_groups": _MOST_GROUPS,
        "least_answers": _LEAST_ANSWERS,
        "tail": _TAIL,
    }


def calibrate_shares(share: Tensor, told: Tensor, right: Tensor) -> Tensor:
    """The chance that the best other class is true, once it proved ``right`` or not in ``told``."""
    odds = share.double().logit(eps=0.02)
    features = torch.stack([torch.ones_like(odds), odds / 3], 1)
    fit, _ = mode(
        odds[told].numpy(), features[told].numpy(), right.double().numpy(), np.ones(len(told))
    )
    return (odds + features @ torch.from_numpy(fit)).sigmoid().float()


def unexplored(score: Tensor, checked: Tensor) -> float:
    """The share of rows in the longest stretch of the ranking that has no checked row."""
    ordered, marks = np.sort(score.numpy()), np.unique(score[checked].numpy())
    starts = np.append(0, np.searchsorted(ordered, marks, side="right"))
    stops = np.append(np.searchsorted(ordered, marks), len(ordered))
    return float((stops - starts).max() / len(ordered))


def _effort(ordered: np.ndarray) -> np.ndarray:
    """How much of the checking each row of a falling ranking deserves, adding up to 1."""
    depth = (np.arange(len(ordered)) + 0.5) / len(ordered)
    chance = ordered.astype(np.float64)
    parts = (
        np.ones_like(depth),  # The rate rests on every row.
        1 / (depth + 0.1),  # Scores may be far off, but the cut is seldom deep in the list.
        np.sqrt(chance * (1 - chance)) + 1e-12,  # If they are right, it lies where they doubt.
    )
    return sum(
        (share / part.sum() * part for share, part in zip(_MIX, parts, strict=True)), np.zeros(1)
    )


def _inclusion(effort: np.ndarray, n: int) -> np.ndarray:
    """Chances of being drawn that follow ``effort`` as far as 1 allows, and add up to ``n``."""
    largest = np.sort(np.partition(effort, -n)[-n:])[::-1]
    rest = effort.sum() - (np.cumsum(largest) - largest)
    return np.minimum(effort * ((n - np.arange(n)) / rest).max(), 1)


def _nodes(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scores at which the curve is fitted, and the share of rows under each."""
    reach = np.log(len(ordered) + 1)
    shares = np.append(
        sigmoid(np.linspace(-reach, reach, _NODES // 3)), np.linspace(0, 1, _NODES // 2)
    )
    by_rank = (shares * (len(ordered) - 1)).round().astype(int)
    levels = sigmoid(np.linspace(-6, 6, _NODES // 6)).astype(ordered.dtype)
    by_score = np.searchsorted(ordered, levels).clip(max=len(ordered) - 1)
    nodes = np.unique(ordered[np.append(by_rank, by_score)])
    middles = (np.searchsorted(ordered, nodes) + np.searchsorted(ordered, nodes, side="right")) / 2
    return nodes.astype(np.float64), middles / len(ordered)


def _groups(labels: np.ndarray, checked: np.ndarray) -> np.ndarray:
    """Each row's group: one for each label with enough answers, and one for all the others."""
    answers = np.bincount(labels[checked], minlength=labels.max() + 1)
    leading = np.argsort(-answers, kind="stable")[:_MOST_GROUPS]
    leading = leading[answers[leading] >= _LEAST_ANSWERS]
    groups = np.full(len(answers), len(leading))
    groups[leading] = np.arange(len(leading))
    return groups[labels]


def _spread(places: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Count rows at the nodes, each shared between the two that it lies between."""
    below, size = places.astype(np.int64), shape[0] * shape[1]
    above = np.bincount(below, places - below, size)
    return (np.bincount(below, minlength=size) - above + np.append(0, above[:-1])).reshape(shape)


def _models(
    nodes: np.ndarray, ranks: np.ndarray, rate_range: tuple[float, float]
) -> tuple[_Model, _Model]:
    """One model has the scores about right; the other trusts only their order and rough size."""
    odds = logit(nodes.clip(1e-7, 1 - 1e-7))
    # Far out, scores differ by orders of magnitude that say little.
    tamed = 3 * np.arcsinh(odds / 3)
    height = torch.special.ndtri(torch.from_numpy(ranks)).numpy()
    along = (height.clip(-3, 3) + tamed / 2) / 2
    centres = np.linspace(-3.5, 3.5, _BUMPS)
    bumps = np.exp(-(((along[:, None] - centres) / (centres[1] - centres[0])) ** 2) / 2)
    bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
    one = np.ones_like(odds)
    # A 90% range spans 3.3 standard deviations.
    doubt = np.clip(np.ptp(logit(np.clip(rate_range, 0.005, 0.995))) / 3.3, 0.4, 1)
    close = np.column_stack([doubt * one, 0.15 * odds, 0.2 * bumps])
    rise = height - 1
    free = np.column_stack([2 * one, 0.3 * tamed, 1.5 * rise, 0.5 * bumps])
    return _Model(odds, close, 0.2), _Model(0.3 * tamed + 1.5 * rise, free, 0.8)


def _rising(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The closest rising curve (isotonic regression), tilted a little so that no ranks merge."""
    from sklearn.isotonic import isotonic_regression

    rising = isotonic_regression(values, sample_weight=weights)
    return (0.98 * rising + 0.02 * np.sort(values)).clip(0, 1)
