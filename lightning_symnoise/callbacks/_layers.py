"""The layers of a model that have a neural persistence, and their weights as they are now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrize
from torch.utils.hooks import RemovableHandle

from lightning_symnoise._capture import eval_mode
from lightning_symnoise._compat import uncompiled_name

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_PROJECTIONS = ("q_proj", "k_proj", "v_proj")


@dataclass
class Layer:
    """A pointwise convolution is a linear layer over the channels, and counts as one."""

    name: str
    module: nn.Module
    attribute: str = "weight"
    convolution: bool = False

    @property
    def frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.module.parameters())

    def weight(self) -> Tensor:
        weight = _current(self.module, self.attribute)
        assert weight is not None
        return weight

    def matrix(self, bias: bool) -> Tensor:
        """``[outputs, inputs]``, with the bias as one more input if there is one."""
        weight = self.weight().flatten(1)
        if _is_transposed_linear(self.module):
            weight = weight.T
        offsets = self._bias() if bias else None
        return weight if offsets is None else torch.cat([weight, offsets[:, None].to(weight)], 1)

    def _bias(self) -> Tensor | None:
        if self.attribute == "weight":
            return _current(self.module, "bias")
        fused, projection = (
            _current(self.module, "in_proj_bias"),
            self.attribute.removesuffix("_weight"),
        )
        if fused is None or projection == "in_proj":
            return fused
        return fused.chunk(3)[_PROJECTIONS.index(projection)]


def find_layers(model: nn.Module, patterns: Sequence[str] | None) -> tuple[list[Layer], list[str]]:
    """The chosen layers, and the names of the chosen weight matrices that are no such layer."""
    layers: list[Layer] = []
    skipped: list[str] = []
    for name, module in _named_modules(model):
        found = list(_layers_in(name, module))
        layers += found
        weights = module.parameters(recurse=False)
        inner = isinstance(module, parametrize.ParametrizationList)
        if not found and not inner and any(is_lazy(one) or one.ndim > 1 for one in weights):
            skipped.append(name)
    if patterns is None:
        return layers, skipped
    known = [layer.name for layer in layers]
    for pattern in patterns:
        if not any(_matches(name, [pattern]) for name in known):
            more = f" and {len(known) - 20} more" if len(known) > 20 else ""
            raise ValueError(f"No layer matches {pattern!r}. The model has {known[:20]}{more}.")
    chosen = [layer for layer in layers if _matches(layer.name, patterns)]
    return chosen, [name for name in skipped if _matches(name, patterns)]


def watch_convolutions(
    model: nn.Module, positions: dict[str, tuple[int, int]]
) -> list[RemovableHandle]:
    """Have each convolution note its input and output positions a channel when it runs."""
    return [
        module.register_forward_hook(partial(_note_positions, positions, name))
        for name, module in _named_modules(model)
        if isinstance(module, _CONVOLUTIONS)
    ]


def _note_positions(
    positions: dict[str, tuple[int, int]], name: str, module: Any, inputs: Any, output: Tensor
) -> None:
    if inputs:
        last = slice(-len(module.kernel_size), None)
        positions[name] = prod(inputs[0].shape[last]), prod(output.shape[last])


def _named_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """By the names that they have without torch.compile."""
    for path, module in model.named_modules():
        yield uncompiled_name(path), module


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, one) or fnmatchcase(name, f"{one}.*") for one in patterns)


def _layers_in(name: str, module: nn.Module) -> Iterator[Layer]:
    own = list(module.parameters(recurse=False))
    if any(is_lazy(weight) or not weight.is_floating_point() for weight in own):
        return  # never run, or quantised
    if isinstance(module, nn.Linear) or _is_transposed_linear(module):
        yield Layer(name, module)
    elif isinstance(module, _CONVOLUTIONS):
        pointwise = prod(module.kernel_size) == 1 and module.groups == 1
        yield Layer(name, module, convolution=not pointwise)
    elif isinstance(module, nn.MultiheadAttention):
        fused = module.kdim == module.vdim == module.embed_dim
        for projection in ("in_proj",) if fused else _PROJECTIONS:
            yield Layer(f"{name}.{projection}", module, f"{projection}_weight")


def _is_transposed_linear(module: nn.Module) -> bool:
    """Hugging Face's Conv1D, which is a linear layer stored as ``[inputs, outputs]``."""
    return any(kind.__name__ == "Conv1D" for kind in type(module).__mro__) and hasattr(module, "nf")


@torch.no_grad()
def _current(module: nn.Module, attribute: str) -> Tensor | None:
    unpruned, mask = (getattr(module, f"{attribute}_{part}", None) for part in ("orig", "mask"))
    if unpruned is not None and mask is not None:
        return unpruned * mask  # the attribute itself is from before the latest step
    # Reading a spectral norm in training mode would advance its power iteration.
    with eval_mode(module):
        value = getattr(module, attribute, None)
    return None if value is None else value.detach()
