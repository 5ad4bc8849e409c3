"""Random views of a batch of images ``[B, C, H, W]``, or of feature vectors."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_TURN, _ZOOM, _TONE = math.radians(15), 0.2, 0.4
_SWAPPED = 0.2


def weak_view(inputs: Tensor) -> Tensor:
    """Each image moved by up to an eighth of its side. Vectors stay as they are."""
    if inputs.ndim != 4:
        return inputs
    for axis in (2, 3):
        size, shape = inputs.shape[axis], [len(inputs), 1, 1, 1]
        moves = torch.randint(-(size // 8), size // 8 + 1, (len(inputs), 1), device=inputs.device)
        places = (torch.arange(size, device=inputs.device) + moves).clamp(0, size - 1)
        shape[axis] = size
        inputs = inputs.gather(axis, places.view(shape).expand_as(inputs))
    return inputs


def strong_view(inputs: Tensor) -> Tensor:
    """Images are moved, turned, zoomed, toned and patched. Vectors trade some of their values."""
    if inputs.ndim != 4:
        donors = inputs[torch.randperm(len(inputs), device=inputs.device)]
        return torch.where(torch.rand_like(inputs, dtype=torch.float32) < _SWAPPED, donors, inputs)
    images = weak_view(inputs).float()
    rows, _, height, width = images.shape
    turn, zoom, contrast, light, left, top = images.new_empty(6, rows, 1, 1).uniform_(-1, 1)
    # In pixels from the centre, so that turning does not shear an oblong image.
    y = torch.arange(height, device=images.device).float()[:, None] - (height - 1) / 2
    x = torch.arange(width, device=images.device).float() - (width - 1) / 2
    cos, sin = (_TURN * turn).cos(), (_TURN * turn).sin()
    grid = torch.stack([(cos * x - sin * y) / width, (sin * x + cos * y) / height], 3)
    grid = 2 * (1 + _ZOOM * zoom[..., None]) * grid
    # This repeats the border, which grid_sample's own padding_mode cannot do on MPS.
    sides = zip(grid.unbind(3), (width, height), strict=True)
    grid = torch.stack([along.clamp(1 / side - 1, 1 - 1 / side) for along, side in sides], 3)
    images = F.grid_sample(images, grid, align_corners=False)
    # Tones are relative to the image's own, since its normalisation is unknown.
    spread, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
    images = images + _TONE * (contrast[:, None] * (images - mean) + light[:, None] * spread)
    patch = ((x / width - left / 2).abs() < 1 / 6) & ((y / height - top / 2).abs() < 1 / 6)
    return torch.where(patch[:, None], mean, images).to(inputs.dtype)
