"""Callbacks for a Trainer of either Lightning namespace."""

from lightning_symnoise.callbacks._crt import CRTCallback

__all__ = ["CRTCallback"]
