"""Open a Lightning checkpoint without running any code from it."""

from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device

from lightning_symnoise._files import PathLike


class _Ignored(dict[Any, Any]):
    """Stands in for the user's own objects, such as hyperparameters, which we do not need."""

    def __new__(cls, *args: Any, **kwargs: Any) -> "_Ignored":
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    with open(path, "rb"):  # a missing file is not a damaged one
        pass
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins: list[Any] = [(type("Ignored", (_Ignored,), {}), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as a Lightning checkpoint: it is damaged, of another kind, or "
            "holds objects that only unpickling could build. If you trust it, use "
            'crt.load_state_dict(torch.load(path, weights_only=False)["callbacks"]["CRTCallback"]).'
        ) from error
    if not isinstance(checkpoint, dict):
        raise ValueError(f"{path} is not a Lightning checkpoint.")
    return checkpoint


def opened(state: dict[str, Any], owner: str, key: str, version: int) -> dict[str, Any]:
    """A stored state on the CPU and without its version, which must be the one that we read."""
    state = dict(move_data_to_device(state, "cpu"))
    if (found := state.pop(key, None)) != version:
        raise ValueError(
            f"This checkpoint holds {owner} state of version {found}, and this release "
            f"reads version {version}. Upgrade lightning-symnoise."
        )
    return state
