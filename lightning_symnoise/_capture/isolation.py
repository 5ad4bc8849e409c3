"""Load data and run the model beside a training run, without leaving a trace in it."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate

from lightning_symnoise._maths import chosen_device, forked

_MOST_OBJECTS, _LONGEST_CONTAINER = 20_000, 200
# For a loader with persistent workers: by collate function, our loader and the keys that it reads.
# Borrowing the user's workers would advance their random streams.
_lasting: WeakKeyDictionary[DataLoader[Any], dict[int, tuple[DataLoader[Any], list[Any]]]]
_lasting = WeakKeyDictionary()


def _rewinders(owners: Sequence[object]) -> Iterator[Callable[[], Any]]:
    """For each random generator that the owners keep, a function that puts it back as it is."""
    queue = deque(owners)
    met: set[int] = set()
    while queue and len(met) < _MOST_OBJECTS:
        item = queue.popleft()
        if id(item) in met or isinstance(item, torch.Tensor | type | ModuleType | Trainer):
            continue
        met.add(id(item))
        if isinstance(item, torch.Generator | np.random.RandomState):
            yield partial(item.set_state, item.get_state())  # type: ignore[arg-type]
        elif isinstance(item, np.random.Generator):
            yield partial(setattr, item.bit_generator, "state", item.bit_generator.state)
        elif type(item) is random.Random:
            yield partial(item.setstate, item.getstate())
        elif isinstance(item, list | tuple | dict):
            if 0 < len(item) <= _LONGEST_CONTAINER:
                queue.extend(item.values() if isinstance(item, dict) else item)
        else:
            queue.extend(getattr(item, "__dict__", {}).values())
            if isinstance(item, MethodType):
                queue.append(item.__self__)


@contextmanager
def preserve_rng(*owners: object) -> Iterator[None]:
    """Restore the global random streams, and the generators that ``owners`` keep as attributes."""
    rewinders = list(_rewinders(owners))
    # Lightning covers CUDA and no other accelerator. Looking for CUDA would break a later fork.
    other = torch.device("cpu") if torch.backends.cuda.is_built() else chosen_device()
    try:
        with isolate_rng(include_cuda=torch.cuda.is_initialized()), forked(other):
            yield
    finally:
        for rewind in rewinders:
            rewind()


@contextmanager
def eval_mode(module: torch.nn.Module) -> Iterator[None]:
    """Modes go back one by one, as some layers may be frozen."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    finally:
        for part, mode in modes:
            part.training = mode


@contextmanager
def evaluating(trainer: Trainer) -> Iterator[None]:
    """The model as in validation."""
    stage = trainer.state.stage
    try:
        trainer.validating = True  # transfer hooks ask this to choose their augmentation
        with eval_mode(trainer.lightning_module), torch.no_grad():
            yield
    finally:
        trainer.state.stage = stage


def side_loader(
    loader: DataLoader[Any],
    keys: Sequence[Any],
    collate: Callable[[Any], Any] | None = None,
    *,
    each_epoch: bool = False,
) -> Iterable[Any]:
    """Loads ``keys``, each as the loader's own index sampler would give it.

    It uses workers where the loader does: a dataset may open files that must not cross a fork.
    With ``each_epoch`` they persist if the loader's own do, until `stop_side_workers`.
    """
    collate = collate or loader.collate_fn
    if (
        collate is default_collate
        and loader.batch_sampler is not None
        and _is_plain(loader.dataset)
    ):
        return (_take(loader.dataset, list(rows)) for rows in keys)
    if not (each_epoch and loader.persistent_workers and keys):
        return _like(loader, keys, collate, persistent=False)
    kept = _lasting.setdefault(loader, {})
    if id(collate) not in kept:
        read = list(keys)
        kept[id(collate)] = _like(loader, read, collate, persistent=True), read
    side, read = kept[id(collate)]
    read[:] = keys
    return side


def stop_side_workers(loader: DataLoader[Any]) -> None:
    _lasting.pop(loader, None)


def _like(
    loader: DataLoader[Any], keys: Sequence[Any], collate: Callable[[Any], Any], *, persistent: bool
) -> DataLoader[Any]:
    batching: dict[str, Any] = {"batch_sampler": keys}
    if loader.batch_sampler is None:
        batching = {"sampler": keys, "batch_size": None}
    return DataLoader(
        loader.dataset,
        **batching,
        collate_fn=collate,
        num_workers=min(loader.num_workers, len(keys)),
        persistent_workers=persistent,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        timeout=loader.timeout,
        generator=torch.Generator().manual_seed(0),
    )


def _is_plain(dataset: Any) -> bool:
    """Whether its rows are those of dense tensors, with no code of the user's in between."""
    if type(dataset) is Subset:
        return _is_plain(dataset.dataset)
    return type(dataset) is TensorDataset and all(
        type(part) is torch.Tensor and part.layout == torch.strided for part in dataset.tensors
    )


def _take(dataset: Any, rows: list[Any]) -> list[torch.Tensor]:
    """What collating these rows gives, by one indexing operation for each tensor."""
    if isinstance(dataset, Subset):
        return _take(dataset.dataset, [dataset.indices[row] for row in rows])
    index = torch.tensor(rows)
    return [part[index].contiguous() for part in dataset.tensors]
