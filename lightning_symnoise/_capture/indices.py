"""Which rows of the dataset are in the batch that Lightning is training or evaluating on.

The loader's class is swapped in place for a subclass whose index sampler remembers what
it hands out. The loader, its dataset and its random streams stay as they are.
"""

import dis
from contextlib import suppress
from functools import cache
from numbers import Integral
from typing import Any
from weakref import WeakSet

from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from lightning_symnoise._capture.isolation import stop_side_workers
from lightning_symnoise._compat import (
    active_loop,
    current_indices,
    has_length,
    is_sequential,
    is_tapped,
    iterates_as_usual,
    loaders_of,
    override,
    set_tapped,
    takes_iterator,
)


def _obstacle(loader: object) -> str | None:
    if not isinstance(loader, DataLoader):
        return f"The data is a {type(loader).__name__}, not a DataLoader"
    if isinstance(loader.dataset, IterableDataset):
        return "An IterableDataset has no row numbers"
    if not hasattr(loader.dataset, "__len__"):
        return "The dataset has no length"
    if _ignores_index(type(loader.dataset)) and len(loader.dataset) > 1:
        return f"{type(loader.dataset).__name__}.__getitem__ ignores its index"
    if loader.num_workers and not loader.in_order:
        return "With in_order=False, batches arrive in an unknown order"
    if not iterates_as_usual(loader):
        return f"{type(loader).__name__} iterates in a way of its own"
    return None


@cache
def _ignores_index(kind: Any) -> bool:
    """Read from the code, since loading a row to find out would use up the stream behind it."""
    code = getattr(getattr(kind, "__getitem__", None), "__code__", None)
    if code is None or code.co_argcount != 2 or hasattr(kind, "__getitems__"):
        return False
    index, operands = code.co_varnames[1], [one.argval for one in dis.get_instructions(code)]
    return not any(index in (one if isinstance(one, tuple) else [one]) for one in operands)


class IndexTap:
    """Stands in for ``strategy.process_dataloader``, which sees each loader just before its use.

    Everything that watches one Trainer shares one tap: `attach` in ``setup``, `detach` after.

    Attributes:
        loads: Rises whenever Lightning loads the training data anew.
        evaluations: Whether validation and test loaders are tapped as well.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._process = trainer.strategy.process_dataloader
        self._undo = override(trainer.strategy, "process_dataloader", self)
        self._latest: DataLoader[Any] | None = None
        self._tapped: WeakSet[DataLoader[Any]] = WeakSet()
        self._users = 0
        self.loads = 0
        self.evaluations = False

    @staticmethod
    def attach(trainer: Trainer) -> "IndexTap":
        current = trainer.strategy.process_dataloader
        tap = current if isinstance(current, IndexTap) else IndexTap(trainer)
        tap._users += 1
        return tap

    def detach(self) -> None:
        self._users -= 1
        if not self._users:
            self._latest = None
            while self._tapped:
                set_tapped(loader := self._tapped.pop(), False)
                stop_side_workers(loader)
            self._undo()

    def __call__(self, loader: Any) -> Any:
        loader = self._process(loader)
        if self._trainer.training:
            self.loads += 1
            self._latest = loader if _obstacle(loader) is None else None
        if self._trainer.training or (self.evaluations and not self._trainer.predicting):
            with suppress(Exception):  # such a loader is refused when its report is asked for
                if _obstacle(loader) is None:
                    self._tapped.add(loader)
                    set_tapped(loader, True)
        return loader

    @property
    def has_loader(self) -> bool:
        return self._training_loader() is not None

    @property
    def loader(self) -> DataLoader[Any]:
        loader = self._training_loader()
        assert loader is not None
        return loader

    def obstacle(self) -> str | None:
        """Why the current batch's rows cannot be known, if they cannot."""
        loaders = loaders_of(self._trainer.fit_loop)
        if len(loaders) != 1:
            return "Training draws on several loaders at once"
        if not is_tapped(loaders[0]):
            return _obstacle(loaders[0]) or "The loader was in use before the callback was set up"
        if takes_iterator(self._trainer.fit_loop):
            return "training_step takes a dataloader_iter"
        return None

    def indices(self) -> Any:
        """What the sampler gave for the current batch: a list, or one key without batching."""
        return current_indices(self._trainer.fit_loop)

    def _training_loader(self) -> DataLoader[Any] | None:
        """Not always the latest: a batch size finder loads the validation data while training."""
        with suppress(Exception):  # before the loop has its loaders
            (loader,) = loaders_of(self._trainer.fit_loop)
            return loader if is_tapped(loader) else None
        return self._latest


class EvaluationRows:
    """The current batch of one of the validation or test loaders that `IndexTap` has tapped.

    Attributes:
        obstacle: Why its rows cannot be known, if they cannot.
    """

    def __init__(self, trainer: Trainer, number: int) -> None:
        loop = self._loop = active_loop(trainer)
        loaders = self._loaders = loaders_of(loop)
        self.loader: DataLoader[Any] = loaders[number]
        self.obstacle = _obstacle(self.loader)
        if len(loaders) > 1 and not is_sequential(loop):
            self.obstacle = "The step draws on several loaders at once"
        elif takes_iterator(loop):
            self.obstacle = "The step takes a dataloader_iter"
        elif self.obstacle is None and not has_length(loop):
            self.obstacle = "A loader has no length"
        elif self.obstacle is None and not is_tapped(self.loader):
            self.obstacle = "The loader was in use before the callback was set up"

    def is_current(self) -> bool:
        """False once Lightning has loaded the data anew."""
        return loaders_of(self._loop) is self._loaders

    def rows(self) -> list[Any]:
        indices = current_indices(self._loop)
        return indices if isinstance(indices, list) else [indices]


def obstacle(tap: IndexTap) -> str | None:
    """Why the sampler cannot tell us the current batch's rows, if it cannot."""
    return tap.obstacle() or unnumbered(current_rows(tap))


def unnumbered(keys: list[Any]) -> str | None:
    numbered = all(
        isinstance(key, Integral) or (isinstance(key, Tensor) and not key.ndim) for key in keys
    )
    return None if numbered else "The sampler gives keys that are not row numbers"


def current_rows(tap: IndexTap) -> list[int]:
    indices = tap.indices()
    return indices if isinstance(indices, list) else [indices]
