"""A mask for each image, reduced on the device to one number for each class in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional as F

from lightning_symnoise._tasks.base import Evidence, Observed, Task, UnitScores, name_of, row_mean
from lightning_symnoise._tasks.outliers import mixture_chance, robust_spread, stand_out
from lightning_symnoise._tasks.units import Units

_MOST_SIDE = 128  # larger masks are read at every n-th pixel
_LEAST_AREA = 0.005  # of the image; added to each class's, so that a speck counts for little


class Pixels(Task):
    """Logits are ``[B, K, H, W]`` and targets ``[B, H, W]``, or ``[B, K, H, W]`` under sigmoids.

    A unit's value is the share of the class's area that the model disputes, away from any outline.
    Its other class is the one predicted there or, plus ``width``, the one given there.
    """

    name, droppable = "pixels", True

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        down, across = (1 + (side - 1) // _MOST_SIDE for side in output.shape[-2:])
        output, target = output[..., ::down, ::across].float(), target[..., ::down, ::across]
        parts = torch.arange(self.width, device=output.device)
        if target.ndim == 3:
            kept, values, others = _disputed(output, target, ignore_index)
            return Observed(kept, parts, parts, values, others, values)
        logits, target = output.flatten(0, 1)[:, None], target.flatten(0, 1)
        labels = (target > 0.5).long().masked_fill(~((target >= 0) & (target <= 1)), -1)
        found = _disputed(torch.cat([torch.zeros_like(logits), logits], 1), labels, ignore_index)
        kept, values, others = (one[:, 1].view(len(output), -1) for one in found)
        # Each channel stands against the background alone, which is class 0 of a single mask.
        parts = parts[-output.shape[1] :]
        others = torch.where(others < 2, 0, self.width) + parts * (output.shape[1] > 1)
        kept = kept | (labels >= 0).flatten(1).any(1).view_as(kept)
        return Observed(kept, parts, parts, values, others, values)

    def merit(self, units: Units, size: int) -> float:
        worst = _worst(units, size)[units.rows.unique_consecutive()]
        return stand_out(worst + 0.01, 1 - float(worst.median()))

    def score(self, evidence: Evidence) -> UnitScores:
        units = evidence.units
        rows, worst = units.rows.unique_consecutive(), _worst(units, evidence.size)
        size = (worst[rows] + 0.01).log()
        middle, chances = size.median(), torch.zeros(3, evidence.size)
        spread = robust_spread(torch.cat([size[size <= middle], 2 * middle - size[size <= middle]]))
        outlier = torch.where(size > middle, -(-middle).clamp(min=0.1).log(), -30.0)
        for end, factor in enumerate((1.5, 1.0, 0.7)):
            inlier = Normal(middle, max(factor * spread, 0.1)).log_prob(size)
            chances[end, rows] = mixture_chance(inlier, outlier)
        gained = units.others >= self.width
        other = (units.others % self.width).float()
        other = other.masked_fill(other == units.parts, -1)
        return UnitScores(
            torch.where(gained, other, units.labels),
            torch.where(gained, units.labels, other),
            chances[1][units.rows] * units.values / worst[units.rows].clamp(min=1e-12),
            torch.zeros_like(units.values),
            chances[1],
            (row_mean(chances[0], rows), row_mean(chances[2], rows)),
            learnt=bool(worst[rows].median() < 0.5),
        )

    def describe(self, part: int, label: float, suggested: float, names: Sequence[str]) -> str:
        given, predicted = (
            name_of(one, names) if one >= 0 else "none" for one in (label, suggested)
        )
        return f"{given} -> {predicted}"

    def wanted(
        self, answer: Any, given: Mapping[int, float], names: Sequence[str]
    ) -> dict[int, float]:
        raise ValueError("a mask is only kept, with True, or dropped, with False")


def _disputed(logits: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """``[B, K]`` whether a class is given or predicted, its unit's value, and its other class."""
    classes = logits.shape[1]
    known = (target >= 0) & (target < classes) & (target != ignore_index)
    labels, shares = target.long().masked_fill(~known, 0), logits.softmax(1)
    best, predicted = shares.max(1)
    error = (best - shares.gather(1, labels[:, None])[:, 0]) * known
    # An opening: what is thinner than three pixels is an outline's jitter.
    error = F.max_pool2d(-F.max_pool2d(-error[:, None], 3, 1, 1), 3, 1, 1)
    pairs = (labels * classes + predicted).flatten(1)
    errors, areas = (
        logits.new_zeros(len(logits), classes**2)
        .scatter_add_(1, pairs, one.flatten(1))
        .view(-1, classes, classes)
        for one in (error, known.float())
    )
    least = _LEAST_AREA * pairs.shape[1]
    lost = errors / (areas.sum(2, keepdim=True) + least)
    gained = (errors / (areas.sum(1, keepdim=True) + least)).transpose(1, 2)
    values, others = torch.cat([lost, gained], 2).max(2)
    return areas.sum(1) + areas.sum(2) > 0, values, others


def _worst(units: Units, size: int) -> Tensor:
    return torch.zeros(size).scatter_reduce_(0, units.rows.long(), units.values, "amax")
