"""Callbacks for a Trainer of either Lightning namespace. They are public at the package's top."""

from lightning_symnoise.callbacks._crt import CRTCallback as CRTCallback
from lightning_symnoise.callbacks._persistence import PersistenceCallback as PersistenceCallback

__all__: list[str] = []
