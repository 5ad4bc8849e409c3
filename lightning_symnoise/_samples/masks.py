"""An image's given and predicted masks, small enough to show."""

import colorsys
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_symnoise._samples.thumbnails import Fields, Masks, Thumbnail, Viewable

NONE, IGNORED = -1, -2
_SIDE = 224
_OPACITY = 150
_FIRST_COLOURS = ("2a7fff", "ff9d1e", "21c063", "c650f0", "ffe92e", "19d3da", "ff7fb8", "9a6a3a")
_DIFFERENCE, _UNLABELLED = (255, 32, 32, 210), (255, 255, 255, _OPACITY)


def masks(output: Tensor | None, target: Tensor, width: int, ignore_index: int = -100) -> Masks:
    """From ``[K, H, W]`` logits, and a target of ``[H, W]`` or, under sigmoids, their shape."""
    step = 1 + (max(target.shape[-2:]) - 1) // _SIDE
    target = target[..., ::step, ::step].cpu().float()
    logits = None if output is None else output[..., ::step, ::step].cpu().float()
    if target.ndim == 2:
        known = (target >= 0) & (target < width) & (target != ignore_index)
        given, background = target.nan_to_num(), 0
        predicted = None if logits is None else logits.argmax(0)
        differs = None if predicted is None else (predicted != given) & known
    else:
        cells = (target >= 0) & (target <= 1)
        known, background = cells.any(0), 0 if len(target) == 1 else NONE
        given = _topmost((target > 0.5) & cells)
        predicted = None if logits is None else _topmost(logits > 0)
        differs = None if logits is None else (((logits > 0) != (target > 0.5)) & cells).any(0)
    return Masks(
        given.short().masked_fill(~known, IGNORED).numpy(),
        None if predicted is None else predicted.short().numpy(),
        None if differs is None else differs.numpy(),
        background,
    )


def _topmost(present: Tensor) -> Tensor:
    """A single channel is class 1. Where several overlap, the last shows."""
    numbers = torch.arange(1, len(present) + 1)[:, None, None]
    return (present * numbers).amax(0) - int(len(present) > 1)


def beside(found: Masks, sample: Viewable | None) -> Masks:
    """With a sample of the user's. It lies under the masks only if they have no image."""
    thumbnail = sample.thumbnail if isinstance(sample, Fields) else sample
    image = found.image or (thumbnail if isinstance(thumbnail, Thumbnail) else None)
    return replace(found, image=image, sample=sample)


def colour(number: int, background: int) -> tuple[int, ...]:
    """Red, green, blue and opacity. Red itself is kept for the difference."""
    if number in (background, NONE, IGNORED):
        return _UNLABELLED if number == IGNORED else (0, 0, 0, 0)
    place = number - (background == 0)
    if place < len(_FIRST_COLOURS):
        return (*bytes.fromhex(_FIRST_COLOURS[place]), _OPACITY)
    shares = colorsys.hsv_to_rgb(0.08 + 0.8 * (0.618 * place % 1), 0.9 - 0.4 * (place % 2), 0.9)
    return (*(round(255 * share) for share in shares), _OPACITY)


def layers(found: Masks) -> dict[str, Image.Image]:
    """Those of "given", "predicted" and "difference" that there are, to lay over the image."""
    drawn = {}
    for name, classes in (("given", found.given), ("predicted", found.predicted)):
        if classes is not None:
            numbers, places = np.unique(classes, return_inverse=True)
            colours = np.array([colour(k, found.background) for k in numbers.tolist()], np.uint8)
            drawn[name] = colours[places.reshape(classes.shape)]
    if found.differs is not None:
        drawn["difference"] = found.differs[..., None] * np.array(_DIFFERENCE, np.uint8)
    return {name: Image.fromarray(pixels) for name, pixels in drawn.items()}


def side_by_side(found: Masks) -> Thumbnail:
    """The image, and then each layer over it."""
    height, width = found.given.shape
    image = found.image.image if found.image else Image.new("L", (1, 1), 64)
    image = image.resize((width, height)).convert("RGBA")
    panels = [image, *(Image.alpha_composite(image, one) for one in layers(found).values())]
    return Thumbnail(Image.fromarray(np.hstack([*map(np.asarray, panels)])).convert("RGB"))
