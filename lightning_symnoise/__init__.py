"""Find and correct wrong training labels in PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_symnoise._audit import audit
    from lightning_symnoise._errors import RecordingError
    from lightning_symnoise._relabel import Relabelled
    from lightning_symnoise._report import Action
    from lightning_symnoise._self_test import SelfTest, self_test
    from lightning_symnoise.callbacks import CRTCallback, PersistenceCallback
    from lightning_symnoise.ensemble import HSTEnsemble
    from lightning_symnoise.report import NoiseReport

__all__ = [
    "Action",
    "CRTCallback",
    "HSTEnsemble",
    "NoiseReport",
    "PersistenceCallback",
    "RecordingError",
    "Relabelled",
    "SelfTest",
    "audit",
    "self_test",
]

# Imported on first use, so that `symnoise --help` does not wait for torch.
_HOMES = {
    "Action": "report",
    "CRTCallback": "callbacks",
    "HSTEnsemble": "ensemble",
    "NoiseReport": "report",
    "PersistenceCallback": "callbacks",
    "RecordingError": "_errors",
    "Relabelled": "_relabel",
    "SelfTest": "_self_test",
    "audit": "_audit",
    "self_test": "_self_test",
}
_SUBMODULES = ("data", "detectors", "functional", "metrics", "models")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
