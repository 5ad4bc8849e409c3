"""`HSTEnsemble`: detectors that are trained together, each until noisy consistency."""

from lightning_symnoise.ensemble._module import HSTEnsemble as HSTEnsemble

__all__: list[str] = []
