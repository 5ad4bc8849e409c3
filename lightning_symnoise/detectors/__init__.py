"""Methods that train on noisy labels and say which are wrong. `HSTEnsemble` trains them."""

from lightning_symnoise.detectors._base import Detector
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

__all__ = ["Batch", "Detection", "Detector", "Sweep"]
