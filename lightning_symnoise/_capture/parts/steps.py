"""Turn the steps of a task whose targets have parts into visits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader

from lightning_symnoise._capture.isolation import preserve_rng, side_loader
from lightning_symnoise._capture.messages import miscounted, return_hint
from lightning_symnoise._capture.outputs import Output
from lightning_symnoise._capture.parts.buffer import UnitBuffer
from lightning_symnoise._capture.parts.reader import PartsReader
from lightning_symnoise._capture.reader import own_ids
from lightning_symnoise._datasets import Path, follow, tensors
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import sample_of

_ROWS_LOOKED_AT = 256


def record_parts(
    buffer: UnitBuffer,
    reader: PartsReader,
    outputs: list[Output],
    given: Mapping[str, Any],
    batch: Any,
    rows: list[int],
) -> int:
    """``rows`` are the sampler's, if they can be traced. Returns the number of samples."""
    step, ids = (
        reader.read(outputs, given, batch),
        own_ids(given["ids"]) if "ids" in given else None,
    )
    if (samples := len(rows if ids is None else ids)) != len(step.target):
        raise miscounted(samples, len(step.target))
    buffer.append(step, rows if len(rows) == samples else [-1] * samples, ids)
    return samples


def batch_size(rows: list[int], given: Mapping[str, Any], batch: Any) -> int:
    sizes = (len(one) for _, one in tensors(batch) if one.ndim)
    return len(given["ids"]) if "ids" in given else len(rows) or next(sizes, 0)


def unfit(task: str, outputs: list[Output]) -> RecordingError:
    shapes = ", ".join(dict.fromkeys(str(list(one.values.shape)) for one in outputs[:3]))
    return RecordingError(
        f"No output{f' (of {shapes})' if shapes else ''} and target of the step suit "
        f'task="{task}". Hand over both, with the samples along their first axis, by ending '
        "training_step with" + return_hint("logits", "labels").rstrip()
    )


def has_other_rows_than_one_hot(loader: DataLoader[Any], field: Path) -> bool:
    """A batch of tags may happen to have one for each sample, so look at more."""
    if loader.batch_sampler is None:
        return False
    size: int = len(loader.dataset)  # type: ignore[arg-type]
    rows = torch.arange(size)[sample_of(size, _ROWS_LOOKED_AT)]
    with preserve_rng(loader.dataset, loader.collate_fn):
        batches = side_loader(loader, [part.tolist() for part in rows.split(32)])
        return any(((follow(one, field) > 0.5).sum(1) != 1).any() for one in batches)
