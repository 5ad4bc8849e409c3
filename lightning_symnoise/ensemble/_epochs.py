"""The end of an epoch: predict the data, let each member adapt and judge, and stop some."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from lightning_symnoise._maths import seeded
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.detectors import Batch, Detector, Sweep
from lightning_symnoise.ensemble._features import keep_features, measure_features, sketch_for
from lightning_symnoise.ensemble._members import IGNORE_INDEX, MemberGroup
from lightning_symnoise.ensemble._noise_rate import NoiseEstimator
from lightning_symnoise.ensemble._predict import Columns, predict_dataset, total
from lightning_symnoise.ensemble._same_data import refuse_other_labels
from lightning_symnoise.ensemble._stopping import keep_or_stop


def close_epoch(
    trainer: Trainer,
    loader: DataLoader[Any],
    ensemble: EnsembleState,
    members: Sequence[Detector],
    optimizers: Sequence[Optimizer],
    estimator: NoiseEstimator,
    *,
    batched: bool,
) -> None:
    """Every process calls this together, and ends with the same ``ensemble``."""
    assert ensemble.seen is not None
    active, device = ensemble.active(), trainer.strategy.root_device
    group = MemberGroup([members[place] for place in active], batched, training=False)
    ensemble.seen = total(trainer, ensemble.seen.int()) > 0
    first_member, sketch = group.members[0], sketch_for(ensemble)

    def common(batch: Batch) -> dict[str, Tensor]:
        return {
            **estimator.measure(ensemble, first_member, batch),
            **measure_features(first_member, batch, sketch),
        }

    columns = predict_dataset(trainer, loader, ensemble.seen, group, common)
    labels = columns[None, "labels"]
    _learn_labels(ensemble, labels)
    keep_features(ensemble, _named(columns, None))
    labelled = max(1, int((labels >= 0).sum()))
    for number, place in enumerate(active):
        ensemble.members[place].errors.append(int(columns[number, "missed"].sum()) / labelled)

    epochs_left = _epochs_left(trainer, ensemble.max_member_epochs - ensemble.epochs - 1)
    ensemble.epochs += 1
    max_epochs = ensemble.epochs + epochs_left
    estimator.update(
        ensemble, _named(columns, None), ensemble.members[active[0]].errors, max_epochs
    )

    for number, place in enumerate(active):
        member, record = members[place], ensemble.members[place]
        own = {name: value.to(device) for name, value in _named(columns, number).items()}
        if not own["probabilities"].isfinite().all():
            record.stopped = "diverged"
            continue
        sweep = Sweep(
            labels=labels.to(device),
            num_classes=ensemble.num_classes,
            classes=own["classes"],
            probabilities=own["probabilities"],
            losses=own["losses"],
            measured={k.partition("/")[2]: v for k, v in own.items() if k.startswith("measured/")},
            errors=tuple(record.errors),
            max_epochs=max_epochs,
            steps=max(1, trainer.num_training_batches / trainer.accumulate_grad_batches),
            noise_rate=ensemble.noise_rate,
            optimizer=optimizers[place],
            total=partial(total, trainer),
        )
        with seeded(hash((member.seed, ensemble.epochs)), device), torch.no_grad():
            member.end_epoch(sweep)
            keep_or_stop(ensemble, record, member, sweep)


def _named(columns: Columns, owner: int | None) -> dict[str, Tensor]:
    return {name: value for (place, name), value in columns.items() if place == owner}


def _epochs_left(trainer: Trainer, by_cap: int) -> int:
    limits = [by_cap]
    if trainer.max_epochs not in (None, -1):
        limits.append(trainer.max_epochs - trainer.current_epoch - 1)
    if trainer.max_steps != -1:
        steps_an_epoch = max(1, trainer.num_training_batches / trainer.accumulate_grad_batches)
        limits.append(round((trainer.max_steps - trainer.global_step) / steps_an_epoch))
    return max(0, min(limits))


def _learn_labels(ensemble: EnsembleState, given: Tensor) -> None:
    if ((given >= ensemble.num_classes) | ((given < 0) & (given != IGNORE_INDEX))).any():
        raise ValueError(f"Labels must be whole numbers below {ensemble.num_classes}, or negative.")
    labels = given.clamp(min=-1)
    if ensemble.labels is not None:
        refuse_other_labels(int(((ensemble.labels >= 0) & (ensemble.labels != labels)).sum()))
    ensemble.labels = labels
