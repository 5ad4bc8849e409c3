"""Random streams of our own, which leave the user's as they were."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch


def draw_seed() -> int:
    return int(torch.randint(2**31, ()))


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed % 2**63)
    elif _has_stream(device):
        torch.get_device_module(device).manual_seed(seed % 2**63)


def forked(device: torch.device) -> AbstractContextManager[None]:
    """Puts the streams of the CPU and of this device back afterwards."""
    if _has_stream(device):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng([])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Draw from a stream of its own, and leave torch's global one as it was."""
    device = device or torch.device("cpu")
    with forked(device):
        reseed(seed, device)
        yield


def _has_stream(device: torch.device) -> bool:
    """Beside the CPU's. The meta device has none."""
    return hasattr(getattr(torch, device.type, None), "get_rng_state")
