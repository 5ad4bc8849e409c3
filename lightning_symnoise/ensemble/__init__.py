"""A pool of detectors, trained together to noisy consistency. It is public at the package's top."""

from lightning_symnoise.ensemble._module import HSTEnsemble as HSTEnsemble

__all__: list[str] = []
