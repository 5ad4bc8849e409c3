"""What Lightning's training loop knows but does not publish."""

from lightning.pytorch import Trainer


def logging_step(trainer: Trainer) -> int:
    """The x-axis of Lightning's own curves. ``global_step`` counts each optimiser's steps."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped
