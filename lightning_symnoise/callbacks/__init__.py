"""Callbacks for a Trainer of either Lightning namespace."""

from lightning_symnoise.callbacks._crt import CRTCallback
from lightning_symnoise.callbacks._persistence import PersistenceCallback

__all__ = ["CRTCallback", "PersistenceCallback"]
