"""Load data and run the model beside a training run, without leaving a trace in it."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import DataLoader

_MOST_OBJECTS, _LONGEST_CONTAINER = 20_000, 200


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
def isolated(*owners: object) -> Iterator[None]:
    """Restore the global random streams, and the generators that ``owners`` keep as attributes."""
    rewinders = list(_rewinders(owners))
    try:
        with isolate_rng(include_cuda=torch.cuda.is_initialized()):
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


def to_device(trainer: Trainer, batch: Any) -> Any:
    """What Lightning does to a batch between the loader and the step."""
    batch = trainer.precision_plugin.convert_input(batch)
    batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=0)


def side_loader(
    loader: DataLoader[Any], keys: Sequence[Any], collate: Callable[[Any], Any] | None = None
) -> DataLoader[Any]:
    """Loads ``keys``, each as the loader's own index sampler would give it.

    It uses workers where the loader does: a data set may open files that must not cross a fork.
    """
    batching: dict[str, Any] = {"batch_sampler": keys}
    if loader.batch_sampler is None:
        batching = {"sampler": keys, "batch_size": None}
    return DataLoader(
        loader.dataset,
        **batching,
        collate_fn=collate or loader.collate_fn,
        num_workers=min(loader.num_workers, len(keys)),
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        timeout=loader.timeout,
        generator=torch.Generator().manual_seed(0),
    )
