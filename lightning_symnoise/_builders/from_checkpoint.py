"""The report of whichever of our classes left its state in a Lightning checkpoint."""

from lightning_symnoise._builders.from_ensemble import from_ensemble
from lightning_symnoise._builders.from_split import from_split
from lightning_symnoise._files import PathLike
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Window
from lightning_symnoise._state import (
    STATE_KEY,
    CallbackState,
    EnsembleState,
    read_checkpoint,
    saved_ensemble,
)


def from_checkpoint(
    path: PathLike, window: Window | None, split: str = "train", dataloader_idx: int = 0
) -> BaseReport:
    checkpoint = read_checkpoint(path)
    if window is None and split == "train" and (ensemble := saved_ensemble(checkpoint)):
        return from_ensemble(EnsembleState.from_state(ensemble["pool"]))
    state = checkpoint.get("callbacks", {}).get(STATE_KEY)
    if state is None:
        raise ValueError(
            f"{path} holds no CRTCallback state. Either the run had no CRTCallback, or the "
            "checkpoint was saved with save_weights_only=True."
        )
    return from_split(CallbackState.from_state(state), split, dataloader_idx, window)
