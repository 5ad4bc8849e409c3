"""What Lightning and torch know but do not publish."""

from typing import Any

from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.capture._aside import side_loader


def logging_step(trainer: Trainer) -> int:
    """The x-axis of Lightning's own curves. ``global_step`` counts each optimiser's steps."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def is_last_step(trainer: Trainer) -> bool:
    """Whether ``max_steps`` ends the run with the step that was just taken."""
    return 0 <= trainer.max_steps <= trainer.global_step


def first_sample_batch(trainer: Trainer) -> Any:
    """A training batch during ``setup``, before Lightning has made its loader."""
    loader = trainer.fit_loop._data_source.dataloader()
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        raise RecordingError("HSTEnsemble needs one DataLoader over a data set with a length.")
    (batch,) = side_loader(loader, [[0, 0]])
    return batch


def hooked(module: nn.Module) -> bool:
    hooks = module._forward_hooks, module._forward_pre_hooks
    return any((*hooks, module._backward_hooks, module._backward_pre_hooks))
