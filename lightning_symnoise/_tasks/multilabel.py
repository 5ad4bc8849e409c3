"""A set of tags for each sample. Each tag is a question of two classes, with noise of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import stable_argsort
from lightning_symnoise._tasks.base import Evidence, Observed, name_of, number_of
from lightning_symnoise._tasks.classes import LEAST_AGREEMENT, ClassTask, Term, Terms, log_odds
from lightning_symnoise._tasks.flips import Classes, Flips, fit_flips, tamed
from lightning_symnoise._tasks.tag_estimates import Moments, discriminant, given_other_tags, probed
from lightning_symnoise._tasks.units import Units

PLACES = 32  # with more tags than this, a row keeps only its own and its likeliest others
_MOST_PLACES = 256  # for a row's own tags
_LIKELIEST = 8
_FEWEST_POSITIVES, _MOST_GROUPS = 40, 64


class MultiLabel(ClassTask):
    """Logits and targets are ``[B, K]``. A target below 0, or NaN, is unknown."""

    name = "multilabel"

    @property
    def absent(self) -> float | None:
        return 0.0 if self.width > PLACES else None

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        logits, known, labels = output.float(), (target >= 0) & (target <= 1), target > 0.5
        parts = torch.arange(self.width, device=logits.device)
        if self.width > PLACES:
            order = logits.nan_to_num().clamp(-1e3, 1e3).masked_fill(~known, -torch.inf)
            order, parts = (order + 1e4 * labels).topk(min(self.width, _MOST_PLACES))
            others = (order < 5e3).cumsum(1)
            parts, places = parts.sort(1)
            logits, labels = logits.gather(1, parts), labels.gather(1, parts)
            known = known.gather(1, parts) & (others.gather(1, places) <= _LIKELIEST)
        doubt = torch.where(labels, -logits, logits).sigmoid()
        return Observed(known, parts, labels, doubt, ~labels, doubt.half())

    def pruned(self, units: Units) -> Units:
        if self.width <= PLACES:
            return units
        order = stable_argsort(units.values.masked_fill(units.labels > 0, -1), descending=True)
        order = order[stable_argsort(units.rows[order])]
        starts = torch.searchsorted(units.rows, units.rows)
        kept = torch.empty_like(order, dtype=torch.bool)
        kept[order] = torch.arange(len(order)) - starts < _LIKELIEST
        return units.take(kept | (units.labels > 0))

    def blended(self, old: Units, new: Units, shares: Tensor) -> Units:
        if self.width > PLACES:  # a tag that one pass did not list was no likelier than its last
            old, new = (
                one._replace(values=one.values.where(one.values + one.labels > 0, _last(one)))
                for one in (old, new)
            )
        mean = super().blended(old, new, shares)
        return mean._replace(other_values=mean.values.half())

    def guessing(self, units: Units, size: int) -> float:
        positives, cells = self._counts(units, size)
        shares = positives / cells.clamp(min=1)
        return float(cells @ (torch.special.entr(shares) + torch.special.entr(1 - shares)))

    def marked(self, units: Units) -> Tensor:
        return units.labels > 0

    def terms(self, evidence: Evidence) -> Terms:
        units, complete = evidence.units, self.absent is None
        positives, cells = self._counts(units, len(units.rows.unique_consecutive()))
        tagged, shares = units.labels > 0, (positives + 0.5) / (cells + 1)

        def moments(values: Tensor) -> tuple[Moments, Moments]:
            sides = (~tagged, cells - positives), (tagged, positives)
            absent, present = (Moments.of(values[at], units.parts[at], n) for at, n in sides)
            return absent, present

        estimates = (units.labels - units.values).abs()
        if not complete:  # a row's own tags are always listed, which would give them away
            estimates = estimates.masked_fill(estimates < _last(units), 0)
        kind = "held_out" if evidence.held_out else "in_sample"
        absent, present = moments(estimates)
        learnt = _agreement(absent, present, positives, cells) > LEAST_AGREEMENT
        features = None if evidence.held_out else evidence.features
        if features is not None and features[units.rows.unique_consecutive()].isfinite().any():
            kind, (found, absent) = "probed", probed(units, features, shares, complete)
            estimates = found.where(found.isfinite(), estimates)
            present = moments(estimates)[1]
            learnt = _agreement(absent, present, positives, cells) > LEAST_AGREEMENT or learnt
        if complete:
            estimates = given_other_tags(units, estimates, evidence.size, self.width)
            absent, present = moments(estimates)
        second = discriminant(units, estimates, shares, absent, present)

        groups = _groups(positives)
        given = 2 * groups[units.parts] + tagged
        sizes = torch.stack([groups.bincount(one) for one in (cells - positives, positives)], 1)
        classes = Classes(given, given ^ 1, sizes.flatten(), torch.arange(sizes.numel()) % 2 == 0)
        network = fit_flips(classes, log_odds(units.values))
        other = fit_flips(classes, second.where(~tagged, -second))
        values = _terms(network, other, tagged, kind == "probed")
        return Terms(f"{self.name}.{kind}", values, learnt)

    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        return f"{'add' if suggested else 'remove'} {name_of(part, names)}"

    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        values = answer.tolist() if hasattr(answer, "tolist") else answer
        listed = isinstance(values, set | frozenset) or len(values) != self.width
        if listed or any(isinstance(one, str) or one > 1 for one in values):
            tags = {number_of(one, names, self.width) for one in values}
            return {part: float(part in tags) for part in {*given, *tags}}
        row = np.array(values, np.float32)
        return {
            part: float(row[part] > 0.5)
            for part in {*given, *(row > 0.5).nonzero()[0].tolist()}
            if row[part] >= 0
        }

    def _counts(self, units: Units, size: int) -> tuple[Tensor, Tensor]:
        """``[K]`` each tag's positives, and its known cells."""
        positives = units.parts.bincount(units.labels, self.width)
        known = units.parts.bincount(minlength=self.width).float()
        return positives, known if self.absent is None else torch.full_like(known, size)


def _terms(network: Flips, second: Flips, tagged: Tensor, has_probe: bool) -> Iterator[Term]:
    yield "intercept", 1.0
    yield "background", (~tagged).float()
    for name, flips in (("network", network), ("second", second)):
        yield f"{name}.margin", (margin := tamed(flips.margin))
        yield f"{name}.flips", flips.odds / 2
        if has_probe:  # features from the first epochs may be far weaker than the network
            yield f"{name}.margin*error", margin * math.sqrt(min(second.error, 1))


def _agreement(absent: Moments, present: Moments, positives: Tensor, cells: Tensor) -> float:
    """How much higher the estimates are where a tag is given, in standard errors."""
    shares = positives / cells.clamp(min=1)
    weights, gap = positives * (1 - shares), present.mean - absent.mean
    variance = absent.variance.lerp(present.variance, shares) + shares * (1 - shares) * gap**2
    return float(weights @ gap / (weights @ variance + 1e-9).sqrt())


def _last(units: Units) -> Tensor:
    """``[U]`` the lowest probability among the absent tags that the unit's row lists, or 0."""
    rows, listed = units.rows.long(), (units.labels == 0) & (units.values > 0)
    lowest = torch.zeros(int(rows[-1]) + 1)
    lowest.scatter_reduce_(0, rows[listed], units.values[listed], "amin", include_self=False)
    return lowest[rows]


def _groups(positives: Tensor) -> Tensor:
    """``[K]`` a group for each tag. Rare tags share one with others that are about as rare."""
    least = max(_FEWEST_POSITIVES, float(positives.sum()) / _MOST_GROUPS)
    groups, number, total = torch.zeros(len(positives), dtype=torch.long), 0, 0.0
    for tag in positives.argsort(stable=True).tolist():
        if total >= least:
            number, total = number + 1, 0.0
        groups[tag], total = number, total + float(positives[tag])
    return groups if total >= least or not number else groups.clamp(max=number - 1)
