"""Torch's global modes, which belong to the user's model and not to our arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def usual_torch() -> Iterator[None]:
    """Single precision with gradients, whatever the caller's own model needs."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU with instructions for bfloat16, which make products four times as fast.

    Other CPUs emulate them slowly. Older versions of torch have no public way to ask.
    """
    found: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(device.type == "cpu" and torch.backends.mkldnn.enabled and found.get("avx512_bf16"))
