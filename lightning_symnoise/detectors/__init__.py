"""Methods that train on noisy labels and say which are wrong. `HSTEnsemble` trains them."""

from lightning_symnoise.detectors._aum import AUM
from lightning_symnoise.detectors._base import Detector
from lightning_symnoise.detectors._confident_learning import ConfidentLearning
from lightning_symnoise.detectors._coteaching import CoTeaching
from lightning_symnoise.detectors._delora.detector import Delora, FeatureDelora
from lightning_symnoise.detectors._dividemix import DivideMix
from lightning_symnoise.detectors._nls import NLS
from lightning_symnoise.detectors._noisegpt.detector import NoiseGPT
from lightning_symnoise.detectors._noisegpt.stand_in import NoiseGPTStandIn
from lightning_symnoise.detectors._plslsa.detector import PLSLSA
from lightning_symnoise.detectors._types import Batch, Detection, Sweep

__all__ = [
    "AUM",
    "NLS",
    "PLSLSA",
    "Batch",
    "CoTeaching",
    "ConfidentLearning",
    "Delora",
    "Detection",
    "Detector",
    "DivideMix",
    "FeatureDelora",
    "NoiseGPT",
    "NoiseGPTStandIn",
    "Sweep",
]
