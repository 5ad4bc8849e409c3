"""Random streams of our own, which leave the user's as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def draw_seed() -> int:
    return int(torch.randint(2**31, ()))


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed % 2**63)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Draw from a stream of its own, and leave torch's global one as it was."""
    device = device or torch.device("cpu")
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(seed, device)
        yield
