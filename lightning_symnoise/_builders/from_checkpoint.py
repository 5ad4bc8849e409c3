"""The report of whichever of our classes left its state in a Lightning checkpoint."""

from lightning_symnoise._builders.from_ensemble import from_ensemble
from lightning_symnoise._builders.from_split import from_split
from lightning_symnoise._builders.sample_provider import SampleProvider
from lightning_symnoise._files import PathLike
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Window
from lightning_symnoise._state import (
    DEFAULT_NAME,
    ORIGINS_KEY,
    CallbackState,
    EnsembleState,
    read_checkpoint,
    saved_ensemble,
    state_key,
)


def from_checkpoint(
    path: PathLike,
    window: Window | None,
    split: str = "train",
    dataloader_idx: int = 0,
    name: str | None = None,
) -> BaseReport:
    checkpoint, provider = read_checkpoint(path), SampleProvider(None, None)
    if (
        window is None
        and name is None
        and split == "train"
        and (ensemble := saved_ensemble(checkpoint))
    ):
        provider.load_state(checkpoint.get(ORIGINS_KEY, ()))
        return provider.attach(from_ensemble(EnsembleState.from_state(ensemble["pool"])))
    states = {
        key: state
        for key, state in checkpoint.get("callbacks", {}).items()
        if str(key).partition("[")[0] == state_key(DEFAULT_NAME)
    }
    only = next(iter(states.values())) if name is None and len(states) == 1 else None
    state = states.get(state_key(name or DEFAULT_NAME), only)
    if state is None and states:
        names = [key.partition("[")[2][:-1] or DEFAULT_NAME for key in states]
        raise ValueError(f"{path} holds the callbacks {names}. Pass one of these as name=.")
    if state is None:
        raise ValueError(
            f"{path} holds no CRTCallback state. Either the run had no CRTCallback, or the "
            "checkpoint was saved with save_weights_only=True."
        )
    run = CallbackState.from_state(state)
    provider.load_state(state.get(ORIGINS_KEY, ()))
    report = from_split(run, split, dataloader_idx, window)
    return provider.attach_split(report, run, (split, dataloader_idx), False)
