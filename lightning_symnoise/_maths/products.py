"""Large matrix products on a CPU, by the quicker of the two libraries that torch ships."""

import torch
from torch import Tensor

_FEWEST_PRODUCTS = 1 << 26  # below this, oneDNN's set-up for a new shape takes longer than it saves


def inner_products(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b.T + bias`` in float32, without gradients.

    MKL, which is behind ``@``, leaves AVX-512 unused on AMD's processors and takes twice as long.
    """
    if (
        a.numel() * len(b) >= _FEWEST_PRODUCTS
        and a.is_cpu
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        return torch.nn.functional.linear(a.to_mkldnn(), b.contiguous(), bias).to_dense()
    return torch.nn.functional.linear(a, b, bias)
