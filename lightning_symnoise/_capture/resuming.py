"""Have Lightning refuse a damaged checkpoint, which it would load or fail on without a reason."""

from functools import partial
from typing import Any

from lightning.pytorch import Trainer

from lightning_symnoise._state import refuse_damaged


def check_checkpoints(trainer: Trainer) -> None:
    """From ``setup`` on. No hook comes between the choice of the file and its loading."""
    strategy = trainer.strategy
    vars(strategy).setdefault("load_checkpoint", partial(_load_if_whole, strategy))


def stop_checking(trainer: Trainer) -> None:
    if getattr(trainer.strategy.load_checkpoint, "func", None) is _load_if_whole:
        del vars(trainer.strategy)["load_checkpoint"]


def _load_if_whole(strategy: Any, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Any:
    refuse_damaged(checkpoint_path)
    return type(strategy).load_checkpoint(strategy, checkpoint_path, *args, **kwargs)
