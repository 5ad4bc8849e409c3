"""What an ensemble must know, and refuse, before it trains."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset

from lightning_symnoise._capture import (
    IndexTap,
    class_labels,
    current_rows,
    ends_in_sigmoid,
    evaluating,
    is_reordered,
    obstacle,
    output_of,
    per_sample,
    preserve_rng,
    refuse_shards,
    side_loader,
    unreadable,
)
from lightning_symnoise._compat import new_train_loader
from lightning_symnoise._datasets import class_names, resolve, row_sums
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import seeded
from lightning_symnoise._state import EnsembleState
from lightning_symnoise.detectors import Detector
from lightning_symnoise.ensemble._members import names, split
from lightning_symnoise.ensemble._same_data import input_checksums, refuse_other_rows

_SINGLE_LABEL = (
    "HSTEnsemble is single-label: it takes one class number for each sample. Multi-label, token, "
    "pixel and regression targets are checked by a CRTCallback, in your own module's training."
)


def refuse_other_tasks(target: Tensor) -> None:
    if target.shape[1:].numel() > 1:
        raise RecordingError(
            f"The targets have the shape {list(target.shape)}, but {_SINGLE_LABEL} Of one-hot "
            "labels, serve their argmax."
        )
    if target.is_floating_point() and (target.nan_to_num() % 1).any():
        raise ValueError(f"Labels must be whole numbers, but some have a fraction. {_SINGLE_LABEL}")


def refuse_strategy(trainer: Trainer) -> None:
    """The ensemble runs each member by itself, and merges what the processes found."""
    refuse_shards(trainer, "HSTEnsemble", "join runs that had a CRTCallback with NoiseReport.pool")
    if cause := unreadable(trainer):
        raise RecordingError(f"HSTEnsemble cannot train here. {cause}")


def size_lazy_layers(trainer: Trainer, members: Sequence[Detector]) -> None:
    """DDP and the optimisers need the sizes that lazy layers take from their first input."""
    lazy = [member for member in members if any(map(is_lazy, member.parameters()))]
    if lazy:
        with preserve_rng(), evaluating(trainer):
            inputs, _ = split(first_sample_batch(trainer))
            for member in lazy:
                with seeded(member.seed):
                    member(move_data_to_device(inputs, next(member.parameters()).device))


def _refuse_probabilities(name: str, member: Detector, inputs: Any) -> None:
    """Taken for logits, they would flatten every prediction, and a sigmoid would flag nothing."""
    with torch.enable_grad():
        output = output_of(member.networks[0], inputs)
    if output.grad_fn is not None and output.grad_fn.name().startswith("Compiled"):
        return
    if ends_in_sigmoid(output):
        raise ValueError(
            f"The network of {name} ends in a softmax or sigmoid, but must return logits. Move "
            "that out of its forward."
        )


def check_first_batch(
    trainer: Trainer,
    tap: IndexTap,
    batch: Any,
    ensemble: EnsembleState,
    members: Sequence[Detector],
) -> None:
    """Check the first batch of a fit, and set up an ensemble that has not trained before."""
    refuse_strategy(trainer)  # configure_model may have sharded it
    if (reason := obstacle(tap)) is not None or not isinstance(tap.indices(), list):
        raise RecordingError(
            f"{reason or 'The loader makes no batches'}, and HSTEnsemble must know each sample's "
            "row. Give it one DataLoader with a batch size, over a dataset with a length."
        )
    inputs, target = split(batch)
    refuse_other_tasks(target)
    with evaluating(trainer), trainer.precision_plugin.forward_context():
        for name, member in zip(names(members), members, strict=True):
            _refuse_probabilities(name, member, inputs)
        outputs = [per_sample(member(inputs), target)[0].shape[1] for member in members]
    if len(set(outputs)) > 1:
        widths = dict(zip(names(members), outputs, strict=True))
        raise ValueError(f"Members must predict the same classes, but their outputs are {widths}.")
    rows, labels = current_rows(tap), class_labels(target.flatten(), outputs[0])
    if (labels < -1).any():
        raise ValueError(
            f"Labels must be whole numbers below {outputs[0]}, or negative. {_SINGLE_LABEL}"
        )
    if len(rows) != len(labels) or is_reordered(
        tap.loader, rows, row_sums(batch, len(rows)), labels
    ):
        raise RecordingError(
            "The collate function drops or reorders rows, and HSTEnsemble must know each sample's "
            "row. Use one that keeps them as they come."
        )

    dataset, ids = resolve(tap.loader.dataset)
    if ensemble.ids is None:
        ensemble.ids, ensemble.num_classes = ids, outputs[0]
        ensemble.seen = torch.zeros(len(ids), dtype=torch.bool)
        ensemble.class_names = class_names(dataset, outputs[0]) or None
        for member in members:
            with seeded(member.seed):
                member.start(len(ids))
    refuse_other_rows(ensemble, ids)
    ensemble.input_checksums = input_checksums(tap.loader, len(ids))
    ensemble.trusted()  # refuses a class that the data does not have
    for member in members:
        member.state = move_data_to_device(member.state, trainer.strategy.root_device)


def first_sample_batch(trainer: Trainer) -> Any:
    """A training batch during ``setup``, before Lightning has made its loader."""
    loader = new_train_loader(trainer)
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        raise RecordingError("HSTEnsemble needs one DataLoader over a dataset with a length.")
    (batch,) = side_loader(loader, [[0, 0]])
    return batch
