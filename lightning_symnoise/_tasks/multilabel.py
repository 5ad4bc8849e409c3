"""A set of tags for each sample. Each tag is a question of two classes, with noise of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._tasks.base import Evidence, Observed, Task, UnitScores, name_of, number_of
from lightning_symnoise._tasks.classes import ClassScores, class_merit, score_classes
from lightning_symnoise._tasks.units import Units

PLACES = 32  # with more tags than this, a row keeps only its own and its likeliest others
_MOST_PLACES = 256  # for a row's own tags
_LIKELIEST = 8
_FEWEST_POSITIVES, _MOST_GROUPS = 200, 32


class MultiLabel(Task):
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
        order = (units.values + 2 * (units.labels == 0)).argsort(descending=True)
        order = order[units.rows[order].argsort(stable=True)]
        starts = torch.searchsorted(units.rows, units.rows)
        kept = torch.empty_like(order, dtype=torch.bool)
        kept[order] = torch.arange(len(order)) - starts < _LIKELIEST
        return units.take(kept | (units.labels > 0))

    def merit(self, units: Units, size: int) -> float:
        positives, cells = self._counts(units, size)
        shares = positives / cells.clamp(min=1)
        guessing = cells * (torch.special.entr(shares) + torch.special.entr(1 - shares))
        return class_merit(units, float(guessing.sum())) / max(size, 1)

    def score(self, evidence: Evidence) -> UnitScores:
        units = evidence.units
        groups = _groups(self._counts(units, evidence.size)[0])[units.parts]
        order = groups.argsort(stable=True)
        parts = [
            score_classes(units.take(places), 2, evidence.held_out)
            for places in order.split(groups.bincount().tolist())
            if len(places)
        ]
        back = order.argsort()
        scores = ClassScores(*(torch.cat(column)[back] for column in zip(*parts, strict=True)))
        scores = scores._replace(suggested=1 - units.labels, share=torch.ones(len(order)))
        return scores.of_rows(units, evidence.size)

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


def _groups(positives: Tensor) -> Tensor:
    """``[K]`` a group for each tag. Rare tags share one with others that are about as rare."""
    least = max(_FEWEST_POSITIVES, float(positives.sum()) / _MOST_GROUPS)
    groups, number, total = torch.zeros(len(positives), dtype=torch.long), 0, 0.0
    for tag in positives.argsort(stable=True).tolist():
        if total >= least:
            number, total = number + 1, 0.0
        groups[tag], total = number, total + float(positives[tag])
    return groups if total >= least or not number else groups.clamp(max=number - 1)
