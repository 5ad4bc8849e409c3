"""One pass over the data at an epoch's end, shared by all the members that are still training."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise._capture import evaluating, from_all_ranks, preserve_rng, side_loader
from lightning_symnoise._compat import to_device
from lightning_symnoise._maths import seeded, top_k_and_losses
from lightning_symnoise._scoring import TOP_K
from lightning_symnoise.detectors import Batch, Detector
from lightning_symnoise.ensemble._members import IGNORE_INDEX, MemberGroup

_BATCHES_AT_ONCE = 4  # without gradients, larger batches fit in the same memory
_UNDRAWN = {"labels": IGNORE_INDEX, "classes": -1}

# Keyed by a member's place in the group, or None for what is common, and by name.
Columns = dict[tuple[int | None, str], Tensor]


def predict_dataset(
    trainer: Trainer,
    loader: DataLoader[Any],
    seen: Tensor,
    group: MemberGroup,
    common: Callable[[Batch], Mapping[str, Tensor]],
) -> Columns:
    """Columns of all N rows on the CPU, the same in every process, filled in where ``seen``."""
    rows = own_rows(trainer, seen)
    own: Columns = {}
    done = 0
    with preserve_rng(loader.dataset, loader.collate_fn), evaluating(trainer):
        for size, values in _measure(trainer, loader, rows, group, common):
            for key, value in values.items():
                if key not in own:
                    own[key] = value.new_empty(len(rows), *value.shape[1:])
                own[key][done : done + size] = value
            done += size
    own = {key: value.cpu() for key, value in own.items()}
    if trainer.world_size == 1 and len(rows) == len(seen):
        return own
    columns: Columns = {}
    for share, part in from_all_ranks(trainer, (rows, own)):
        for key, value in part.items():
            if key not in columns:
                columns[key] = value.new_full(
                    (len(seen), *value.shape[1:]), _UNDRAWN.get(key[1], 0)
                )
            columns[key][share] = value
    return columns


def own_rows(trainer: Trainer, wanted: Tensor) -> Tensor:
    """This process's share of the rows of a mask."""
    return wanted.nonzero()[trainer.global_rank :: trainer.world_size, 0]


def batches_of(
    trainer: Trainer, loader: DataLoader[Any], rows: Tensor
) -> Iterator[tuple[Tensor, Any]]:
    """Some of the rows at a time, with their batch as a step would get it."""
    if not len(rows):
        return
    size = loader.batch_size or getattr(loader.batch_sampler or loader.sampler, "batch_size", 32)
    chunks = rows.split(size * _BATCHES_AT_ONCE)
    loaded = side_loader(loader, [chunk.tolist() for chunk in chunks], each_epoch=True)
    for index, raw in zip(chunks, loaded, strict=True):
        yield index, to_device(trainer, raw)


def _measure(
    trainer: Trainer,
    loader: DataLoader[Any],
    rows: Tensor,
    group: MemberGroup,
    common: Callable[[Batch], Mapping[str, Tensor]],
) -> Iterator[tuple[int, Columns]]:
    device = trainer.strategy.root_device
    for number, (index, raw) in enumerate(batches_of(trainer, loader, rows)):
        with trainer.precision_plugin.forward_context(), seeded(0, device):
            batches = group.batches(raw, index.to(device), (number,))
            values: Columns = {(None, "labels"): batches[0].labels}
            values.update({(None, name): value for name, value in common(batches[0]).items()})
            for place, (member, batch) in enumerate(zip(group.members, batches, strict=True)):
                values.update({(place, k): v for k, v in _predictions(member, batch).items()})
        yield len(index), values


def _predictions(member: Detector, batch: Batch) -> dict[str, Tensor]:
    top, losses = top_k_and_losses(member.predict(batch), batch.labels, TOP_K)
    with seeded(member.seed, losses.device):
        measured = member.measure(batch)
    return {
        "classes": top.classes,
        "probabilities": top.probabilities,
        "losses": losses,
        "missed": (member.combine(batch.logits).argmax(1) != batch.labels) & (batch.labels >= 0),
        **{f"measured/{name}": value for name, value in measured.items()},
    }


def total(trainer: Trainer, value: Tensor) -> Tensor:
    """The sum over all processes."""
    return torch.stack(from_all_ranks(trainer, value.cpu())).sum(0).to(value)
