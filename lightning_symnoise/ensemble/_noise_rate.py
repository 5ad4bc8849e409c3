"""Estimate the noise rate during a pool's first epochs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from lightning_symnoise.detectors._base import Detector
from lightning_symnoise.detectors._types import Batch
from lightning_symnoise.history._pool import Pool


class NoiseEstimator:
    def __init__(self, features: Tensor | Callable[[Any], Tensor] | None) -> None:
        self._features = features

    def measure(self, pool: Pool, scout: Detector, batch: Batch) -> Mapping[str, Tensor]:
        """Per-row values to collect in the epoch's survey. ``batch`` is the scout's."""
        return {}

    def update(
        self, pool: Pool, measured: Mapping[str, Tensor], errors: Sequence[float], max_epochs: int
    ) -> None:
        """Set ``pool.noise_rate`` and ``pool.transition`` once the features are good enough."""
        if pool.noise_rate is None:
            raise NotImplementedError
