"""Tell whether a sweep feeds the network what training does, or leaves out a normalisation."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

from torch import Tensor

from lightning_symnoise._capture.head import name_of, nearest_parameter, nodes_from
from lightning_symnoise._compat import LINEAR_NODES, saved_tensor
from lightning_symnoise._datasets import tensors

Spread = tuple[float, float]  # a mean and a standard deviation
Inputs = Mapping[int, Spread]  # by the id of a layer's weight

_LAYERS = {**LINEAR_NODES, "ConvolutionBackward0": ("input", "weight", 0)}
_MOST_RATIO = 2  # mixup, noise and dropout change the spread by less


def first_inputs(output: Tensor) -> Inputs:
    """Of each layer below ``output`` that has no trained layer before it."""
    found = {}
    for node in nodes_from(output.grad_fn, lambda _: False, inf):
        if name_of(node) in _LAYERS:
            name, _, place = _LAYERS[name_of(node)]
            (before, _), (weight, _) = node.next_functions[place : place + 2]
            with suppress(RuntimeError):  # such as a sparse input
                if before is None and (values := saved_tensor(node, name)) is not None:
                    found[id(nearest_parameter(weight))] = _spread(values)
    return found


def differ(trained: Inputs, swept: Inputs, batch: Any) -> bool:
    """Only a layer that the sweep gives the batch itself counts: others depend on the mode."""
    raw = [_spread(field) for _, field in tensors(batch) if field.ndim > 1]
    return any(
        any(_alike(spread, one) for one in raw) and not _alike(spread, trained[layer])
        for layer, spread in swept.items()
        if layer in trained
    )


def _spread(values: Tensor) -> Spread:
    values = values.detach().float()
    return float(values.mean()), float(values.std(correction=0))


def _alike(one: Spread, other: Spread) -> bool:
    narrow, wide = sorted((one[1], other[1]))
    return not (wide > _MOST_RATIO * narrow or _MOST_RATIO * abs(one[0] - other[0]) > wide)
