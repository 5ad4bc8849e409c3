"""The report of whichever of our classes left its state in a Lightning checkpoint."""

from lightning_symnoise._files import PathLike
from lightning_symnoise._scoring.verdict import Window
from lightning_symnoise.history._checkpoints import read_checkpoint
from lightning_symnoise.history._pool import Pool, saved_ensemble
from lightning_symnoise.history._run import STATE_KEY, Run
from lightning_symnoise.report._from_pool import from_pool
from lightning_symnoise.report._from_split import from_split
from lightning_symnoise.report._report import NoiseReport


def from_checkpoint(
    path: PathLike, window: Window | None, split: str = "train", dataloader_idx: int = 0
) -> NoiseReport:
    checkpoint = read_checkpoint(path)
    if window is None and split == "train" and (ensemble := saved_ensemble(checkpoint)):
        return from_pool(Pool.from_state(ensemble["pool"]))
    state = checkpoint.get("callbacks", {}).get(STATE_KEY)
    if state is None:
        raise ValueError(
            f"{path} holds no CRTCallback state. Either the run had no CRTCallback, or the "
            "checkpoint was saved with save_weights_only=True."
        )
    return from_split(Run.from_state(state), split, dataloader_idx, window)
