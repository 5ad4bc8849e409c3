"""Check an ensemble's members, and run their networks on a batch."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from lightning_symnoise._capture import class_labels
from lightning_symnoise._datasets import is_label_name
from lightning_symnoise._maths import reseed
from lightning_symnoise.detectors import Batch, Detector
from lightning_symnoise.ensemble._batched import Runner

IGNORE_INDEX = -100


def names(members: Sequence[Detector]) -> list[str]:
    return [f"{place}_{member.title}" for place, member in enumerate(members)]


def refuse_sharing(members: Sequence[Detector]) -> None:
    """Errors cancel in the mean only if members are independent, and so for their networks."""
    owners: dict[int, tuple[tuple[int, int], str]] = {}
    for place, (name, member) in enumerate(zip(names(members), members, strict=True)):
        parts: list[nn.Module] = [*member.networks, member]
        for number, part in enumerate(parts):
            for key, weight in part.named_parameters():
                hollow = is_lazy(weight) or weight.is_meta or not weight.numel()
                memory = id(weight) if hollow else weight.untyped_storage().data_ptr()
                owner, first = owners.setdefault(memory, ((place, number), f"{key} of {name}"))
                if owner[0] != place or (part is not member and owner[1] != number):
                    raise ValueError(
                        f"Members must share no parameters, but {key} of {name} is also {first}. "
                        "Build each network afresh; for a frozen backbone, compute its features "
                        "once and train on those."
                    )


def warn_of_twins(members: Sequence[Detector]) -> None:
    """Members that start alike and see the same batches make the same errors."""
    firsts: dict[tuple[Any, ...], str] = {}
    for name, member in zip(names(members), members, strict=True):
        weights = list(member.parameters())
        if not weights or any(is_lazy(weight) or weight.is_meta for weight in weights):
            continue
        sums = (float(weight.detach().sum()) for weight in weights)
        if (first := firsts.setdefault((member.title, *sums), name)) != name:
            warnings.warn(
                f"{first} and {name} start from the same weights, so they may only repeat each "
                "other. Give them different seeds, and build each network afresh without seeding.",
                stacklevel=3,
            )
            return


def split(batch: Any) -> tuple[Any, Tensor]:
    """The inputs and targets of ``(inputs, labels, ...)``, or of a dict with a label field."""
    if isinstance(batch, list | tuple) and len(batch) > 1 and isinstance(batch[1], Tensor):
        return batch[0], batch[1]
    keys = [key for key in batch if is_label_name(key)] if isinstance(batch, Mapping) else []
    if len(keys) != 1 or not isinstance(batch[keys[0]], Tensor):
        raise ValueError(
            "HSTEnsemble takes batches (inputs, labels) whose labels are a tensor of class "
            'numbers, or dicts of inputs with a "label" or "labels" field. It is single-label; '
            "for other targets, train your own module with a CRTCallback."
        )
    return inputs_of(batch), batch[keys[0]]


def inputs_of(batch: Mapping[str, Any]) -> Any:
    inputs = {k: v for k, v in batch.items() if not is_label_name(k) and isinstance(v, Tensor)}
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs


def with_ignore_index(target: Tensor) -> Tensor:
    """int64 classes, with torch's ignored value if unlabelled."""
    labels = class_labels(target.flatten(), torch.iinfo(torch.long).max)
    return labels.masked_fill(labels == -1, IGNORE_INDEX)


class MemberGroup:
    """Some members, in the mode that they are in now, and the plan for running their networks."""

    def __init__(self, members: Sequence[Detector], batched: bool, *, training: bool) -> None:
        self.members = members
        self._batched = batched
        self._shares = [
            [] if training and member.own_forward else list(member.networks) for member in members
        ]
        self._seeds = [
            (member.seed, number)
            for member, share in zip(members, self._shares, strict=True)
            for number in range(len(share))
        ]
        self._runner: Runner | None = None

    def batches(self, raw: Any, index: Tensor, moment: tuple[int, ...]) -> list[Batch]:
        """Each member's view of a batch. It reseeds torch, so call it under `seeded`.

        ``moment`` starts with the batch's number, and tells this pass from all others.
        """
        inputs, target = split(raw)
        labels = with_ignore_index(target)
        if self._runner is None:
            networks = [network for share in self._shares for network in share]
            self._runner = Runner(networks, inputs, self._batched)
        logits = iter(
            self._runner(inputs, lambda n: reseed(hash(self._seeds[n] + moment), labels.device))
        )
        return [
            Batch(
                inputs=inputs,
                labels=labels,
                index=index,
                logits=[next(logits) for _ in share],
                raw=raw,
                number=moment[0],
            )
            for share in self._shares
        ]
