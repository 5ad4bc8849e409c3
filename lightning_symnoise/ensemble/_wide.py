"""Under ``vmap``, run linear layers that share their input as one wide layer, by oneDNN.

torch's own matrix product leaves AVX-512 unused on AMD's processors, and the first layer is most
of an MLP's work.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_FEWEST_WEIGHTS = 1 << 16  # in all the networks' layers; for fewer, converting costs more


def wide_layers(network: nn.Module, copies: int) -> bool:
    """Whether so many copies of a network gain from `WideLayers`."""
    first = next((part for part in network.modules() if list(part.parameters(False))), None)
    return (
        isinstance(first, nn.Linear)
        and first.weight.is_cpu
        and first.weight.dtype == torch.float32
        and copies * first.weight.numel() >= _FEWEST_WEIGHTS
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
    )


class WideLayers(TorchFunctionMode):
    """Takes over a pass's first linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self._first = True

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and self._first and len(args) == 3 and args[2] is not None:
            self._first = False
            return _Linear.apply(*args)
        return func(*args, **(kwargs or {}))


class _Linear(torch.autograd.Function):
    """Only its rule for ``vmap`` runs, which autograd follows like any other code."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        raise NotImplementedError("The layer's weights are not among those that were stacked.")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Tensor) -> tuple[Tensor, int]:
        inputs, weight, bias = args
        shared = in_dims == (None, 0, 0) and inputs.ndim == 2 and inputs.layout == torch.strided
        if not shared or torch.is_anomaly_enabled():  # which cannot read oneDNN's tensors
            return torch.vmap(F.linear, in_dims)(*args), 0
        wide = F.linear(inputs.to_mkldnn(), weight.flatten(0, 1), bias.flatten()).to_dense()
        return wide.unflatten(1, bias.shape), 1
