"""A mask for each image, reduced on the device to one number for each class in it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._tasks.base import Evidence, Observed, Task, UnitScores, name_of
from lightning_symnoise._tasks.outliers import mixture_chances, rate_range, stand_out, student
from lightning_symnoise._tasks.units import Units

_MOST_SIDE = 128  # larger masks are read at every n-th pixel
_ADDED_AREA = 0.2  # of the image, to each class's, so that a speck counts for little
_MOST_MARGIN = 8.0  # between logits
_LEAST_IOU = 0.2
# In a unit's value. Disputes below the floor are alike, and below the other they are none.
_FLOOR, _NONE = 0.015, 0.002
_LEAST_SPREAD = 0.35  # of right images' log values
# Their tails' freedom, and a factor of their spread: for low, likely and high noise.
_RIGHT = (3.0, 1.5), (8.0, 1.0), (30.0, 0.6)


class Pixels(Task):
    """Logits are ``[B, K, H, W]`` and targets ``[B, H, W]``, or ``[B, K, H, W]`` under sigmoids.

    A unit's value is how much of the class's area the model disputes, and how firmly, away from any
    outline. Its other class is the one predicted there or, plus ``width``, the one given there. Its
    other value is 1 - IoU, and 0 where the class is neither given nor predicted.
    """

    name, droppable = "pixels", True

    def observe(self, output: Tensor, target: Tensor, ignore_index: int = -100) -> Observed:
        down, across = (1 + (side - 1) // _MOST_SIDE for side in output.shape[-2:])
        output, target = output[..., ::down, ::across].float(), target[..., ::down, ::across]
        parts = torch.arange(self.width, device=output.device)
        if target.ndim == 3:
            values, others, misfit = _disputed(output, target, ignore_index)
            return Observed(misfit > 0, parts, parts, values, others, misfit)
        logits, target = output.flatten(0, 1)[:, None], target.flatten(0, 1)
        labels = (target > 0.5).long().masked_fill(~((target >= 0) & (target <= 1)), -1)
        found = _disputed(F.pad(logits, (0, 0, 0, 0, 1, 0)), labels, -1)
        values, others, misfit = (one[:, 1].view(len(output), -1) for one in found)
        # Each channel stands against the background alone, which is class 0 of a single mask.
        parts = parts[-output.shape[1] :]
        others = torch.where(others < 2, 0, self.width) + parts * (output.shape[1] > 1)
        kept = (labels >= 0).flatten(1).any(1).view_as(values)
        return Observed(kept, parts, parts, values, others, misfit)

    def merit(self, units: Units, size: int) -> float:
        worst = _worst(units, units.values, size)[units.rows.unique_consecutive()]
        return stand_out(worst + _NONE, float(_class_iou(units).mean()))

    def blended(self, old: Units, new: Units, shares: Tensor) -> Units:
        before, now = old.values * (1 - shares), new.values * shares
        misfit = old.other_values.float().lerp(new.other_values.float(), shares).half()
        others = torch.where(now > before, new.others, old.others)
        return old._replace(values=before + now, others=others, other_values=misfit)

    def score(self, evidence: Evidence) -> UnitScores:
        units, rows = evidence.units, evidence.units.rows.unique_consecutive()
        # A class that the model often gets wrong counts for less.
        usual = torch.zeros(self.width).index_add_(0, units.parts, units.values) / len(rows)
        overall = usual.sum() / len(units.parts.unique()) + 1e-9
        values = units.values * 2 * overall / (usual[units.parts] + overall)
        worst, chances = _worst(units, values, evidence.size), torch.zeros(3, evidence.size)
        # A constant prediction fits one class.
        learnt = bool(_class_iou(units).sort().values[-2:][0] > _LEAST_IOU)
        if learnt:
            chances[:, rows] = _chances((worst[rows] + _FLOOR).log())
        gained = units.others >= self.width
        other = (units.others % self.width).float()
        other = other.masked_fill(other == units.parts, -1)
        return UnitScores(
            torch.where(gained, other, units.labels),
            torch.where(gained, units.labels, other),
            chances[1][units.rows] * values / worst[units.rows].clamp(min=1e-12),
            torch.zeros_like(units.values),
            chances[1],
            rate_range(*chances[:, rows].unbind()) if learnt else (0.0, 1.0),
            learnt,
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
    """``[B, K]`` each unit's value, other class and other value."""
    classes, labels = logits.shape[1], target.long()
    known = (labels >= 0) & (labels < classes) & (labels != ignore_index)
    labels, (best, predicted) = labels * known, logits.max(1)
    margin = (best - logits.gather(1, labels[:, None])[:, 0]).clamp_(max=_MOST_MARGIN) * known
    # An opening: what is thinner than three pixels is an outline's jitter.
    error = -_eroded(-_eroded(margin)) / _MOST_MARGIN
    pairs = (labels * classes + predicted).flatten(1)
    errors, areas = (
        logits.new_zeros(len(logits), classes**2)
        .scatter_add_(1, pairs, one.flatten(1))
        .view(-1, classes, classes)
        for one in (error, known.float())
    )
    given, found, both = areas.sum(2), areas.sum(1), areas.diagonal(dim1=1, dim2=2)
    added, union = _ADDED_AREA * pairs.shape[1], given + found - both
    lost, gained = errors / (given + added)[..., None], errors.mT / (found + added)[..., None]
    values, others = torch.cat([lost, gained], 2).max(2)
    return values, others, (1 - both / union.clamp(min=1)).clamp(min=1e-3) * (union > 0)


def _eroded(values: Tensor) -> Tensor:
    """The least of each 3 by 3 pixels. On a CPU, pooling takes several times as long."""
    values = F.pad(values, (1, 1, 1, 1), value=torch.inf)
    values = values[..., :-2].minimum(values[..., 1:-1]).minimum(values[..., 2:])
    return values[:, :-2].minimum(values[:, 1:-1]).minimum(values[:, 2:])


def _worst(units: Units, values: Tensor, size: int) -> Tensor:
    return torch.zeros(size).scatter_reduce_(0, units.rows.long(), values, "amax")


def _class_iou(units: Units) -> Tensor:
    """Of each class that has units, the mean over the images in which it is given or predicted."""
    parts, places = units.parts.unique(return_inverse=True)
    misfit = units.other_values.float()
    sums, counts = (places.bincount(one, len(parts)) for one in (misfit, (misfit > 0).float()))
    return (counts - sums) / counts.clamp(min=1)


def _chances(sizes: Tensor) -> Tensor:
    """``[3, N]`` as `mixture_chances`. The lower half of the images shows how right ones spread."""
    low, middle = np.quantile(sizes, [0.16, 0.5])
    spread, chances = max(middle - low, _LEAST_SPREAD), torch.zeros(3, len(sizes))
    for end, (freedom, factor) in enumerate(_RIGHT):
        z = (sizes - middle) / (factor * spread)
        wrong = F.logsigmoid(2 * (z - 2)) - np.log(6)  # even, from about two spreads up to eight
        odds = wrong - student(z.clamp(min=0), 1.0, freedom)
        chances[end] = mixture_chances(odds)[end]
    return chances
