"""Find and correct wrong training labels in PyTorch Lightning."""

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.callbacks import CRTCallback
from lightning_symnoise.report import Action, NoiseReport

__all__ = ["Action", "CRTCallback", "NoiseReport", "RecordingError"]
