"""Which of Lightning's strategies we can work under. Classes go by name, for both namespaces."""

from typing import Any

import torch
from lightning.pytorch import Trainer

from lightning_symnoise._errors import RecordingError


def refuse_shards(trainer: Trainer, who: str, otherwise: str) -> None:
    """For work that runs the model by itself or reads its weights."""
    if cause := _sharder(trainer):
        raise RecordingError(
            f"{who} needs the whole model in each process, and {cause} splits it or its "
            f'optimiser. Use strategy="ddp", or {otherwise}.'
        )


def unreadable(trainer: Trainer) -> str | None:
    """Why the steps of this strategy cannot be read and merged, if they cannot."""
    strategy: Any = trainer.strategy
    kinds = _kinds(trainer)
    if "DeepSpeedStrategy" in kinds:
        cause = "DeepSpeed runs the backward pass and the checkpoints in its own way"
    elif "ModelParallelStrategy" in kinds and strategy.device_mesh["tensor_parallel"].size() > 1:
        cause = "Tensor parallelism may leave each process only a part of the logits"
    elif trainer.world_size > 1 and not torch.distributed.is_initialized():
        cause = f"{type(strategy).__name__} has no torch.distributed group to merge records in"
    else:
        return None
    return f'{cause}. Use strategy="ddp"; CRTCallback() also works under FSDP.'


def _kinds(trainer: Trainer) -> set[str]:
    return {kind.__name__ for kind in type(trainer.strategy).__mro__}


def _sharder(trainer: Trainer) -> str | None:
    sharding = {"FSDPStrategy", "XLAFSDPStrategy", "ModelParallelStrategy", "DeepSpeedStrategy"}
    if found := _kinds(trainer) & sharding:
        return min(found)
    weights = {type(weight).__name__ for weight in trainer.lightning_module.parameters()}
    return "FSDP or its like" if weights & {"DTensor", "FlatParameter"} else None
