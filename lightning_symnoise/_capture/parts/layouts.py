"""Which task an output and a target make by their shapes, and how they come to that task's."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._capture.outputs import NUMBER, Output
from lightning_symnoise._tasks import MultiLabel, Pixels, Regression, Task, Tokens

SOFTMAX, SIGMOID = ("classes", "probabilities"), ("logit", "probability")


class Shaped(NamedTuple):
    output: Tensor
    target: Tensor


@dataclass(frozen=True)
class Layout:
    """How one step's tensors are read. Only shapes are looked at.

    Attributes:
        axis: Of the output's classes, or None where each output has a target of its own.
        one_hot: Whether the target has that axis too.
        shares: Whether the outputs are probabilities.
        channels: How many masks an image has, each under a sigmoid.
    """

    task: Task
    axis: int | None = None
    one_hot: bool = False
    shares: bool = False
    channels: int = 1

    def __call__(self, output: Tensor, target: Tensor) -> Shaped:
        rows, pixels = len(target), isinstance(self.task, Pixels)
        if self.shares:
            output = output.float()
            output = output.logit(1e-7) if self.axis is None else output.clamp(min=1e-30).log()
        if self.axis is None:
            sides = (self.channels, -1, _last_side(target)) if pixels else (self.task.width,)
            shape = (rows, *sides)
            return Shaped(output.reshape(shape), target.reshape(shape))
        if self.one_hot:
            weight, target = target.float().max(1 if pixels else -1)
            target = target.masked_fill(weight <= 0, -1)
        target = target.reshape((rows, -1, _last_side(target)) if pixels else (rows, -1))
        output = output.movedim(self.axis, -1).reshape(*target.shape, self.task.width)
        return Shaped(output.movedim(-1, 1) if pixels else output, target)


def layout_of(output: Output, target: Tensor, wanted: str) -> Layout | None:
    """``target`` has a row for each sample. This reads values."""
    cells, sides = output.values.numel(), _sides(target.shape[1:])
    if not target.numel() or target.is_complex() or cells % target.numel():
        return None
    if cells > target.numel():
        found = _with_classes(output, target, cells // target.numel(), sides)
    elif _is_flattened(output.values.shape, target.shape):
        found = _cell_by_cell(output, target, sides, wanted)
    else:
        found = None
    if found is None or wanted not in ("auto", found.task.name):
        return None
    return replace(found, shares=_are_shares(output, found))


def from_bytes(masks: Tensor) -> Tensor:
    """Masks of 0 and 255 as 0 and 1. Beside 1, 255 marks void pixels, unless there are greys."""
    masks = masks.float()
    are_bytes = (masks == 255).any() & (~(masks == 1).any() | ((masks > 127) & (masks < 255)).any())
    return torch.where(are_bytes & (masks >= 0), masks > 127, masks)


def _with_classes(output: Output, target: Tensor, classes: int, sides: list[int]) -> Layout | None:
    if output.kind == NUMBER or target.ndim < 2 or (target.float().nan_to_num() % 1).any():
        return None
    shape = output.values.shape
    axes = (output.axis,) if output.axis is not None else (1, -1) if len(sides) > 1 else (-1, 1)
    for axis in axes if len(shape) > 1 else ():
        rest = output.values.movedim(axis, -1).shape[:-1]
        if shape[axis] == classes and _is_flattened(rest, target.shape):
            return Layout(Pixels(classes) if len(sides) > 1 else Tokens(classes), axis)
    return None


def _cell_by_cell(output: Output, target: Tensor, sides: list[int], wanted: str) -> Layout | None:
    values, kind = output.values, output.kind
    if len(sides) < 2:
        width = target.numel() // len(target)
        if wanted == Regression.name or (kind == NUMBER and wanted == "auto"):
            return None if kind in SOFTMAX else Layout(Regression(width))
        tags = wanted == MultiLabel.name or (kind in SIGMOID and width > 1)
        return Layout(MultiLabel(width)) if tags else None
    if kind == NUMBER and wanted == "auto":
        return None
    if len(sides) == 2 and (kind in SOFTMAX or wanted == Tokens.name):
        one_hot = bool((target.float().sum(-1) < 1.01).all())
        return Layout(Tokens(target.shape[-1]), -1, one_hot=True) if one_hot else None
    channels = values.shape[1] if values.ndim > 3 else 1
    exclusive = not kind and channels > 1 and bool((target.float().sum(1) == 1).all())
    if kind in SOFTMAX or exclusive:
        return Layout(Pixels(target.shape[1]), 1, one_hot=True)
    return Layout(Pixels(max(channels, 2)), channels=channels)


def _are_shares(output: Output, layout: Layout) -> bool:
    if isinstance(layout.task, Regression):
        return False
    if output.origin in ("loss", "activation", "head"):
        return output.kind in ("probabilities", "probability")
    values = output.values.float()
    if layout.axis is None:
        return bool(((values >= 0) & (values <= 1)).all())
    return bool((values >= 0).all() and ((values.sum(layout.axis) - 1).abs() < 0.02).all())


def _is_flattened(shape: torch.Size, whole: torch.Size) -> bool:
    """Whether ``shape`` is ``whole``, with some neighbouring axes joined into one."""
    ends = set(torch.tensor([1, *whole]).cumprod(0).tolist())
    return shape.numel() == whole.numel() and ends.issuperset(
        torch.tensor([1, *shape]).cumprod(0).tolist()
    )


def _sides(shape: torch.Size) -> list[int]:
    return [side for side in shape if side > 1]


def _last_side(target: Tensor) -> int:
    return _sides(target.shape)[-1]
