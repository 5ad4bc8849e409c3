"""A pool of detectors, trained together to noisy consistency."""

from lightning_symnoise.ensemble._module import HSTEnsemble

__all__ = ["HSTEnsemble"]
