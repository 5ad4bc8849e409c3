"""Which rows of the data set are in the batch that Lightning is training or evaluating on.

The loader's class is swapped in place for a subclass whose index sampler remembers what
it hands out. The loader, its data set and its random streams stay as they are.
"""

import copyreg
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakSet

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, IterableDataset


class _IndexStream:
    """One pass over a sampler. Workers prefetch, so indices wait here for their batch."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._iterator = iter(sampler)
        self._waiting: deque[Any] = deque()
        self._issued = 0

    def __iter__(self) -> "_IndexStream":
        return self

    def __next__(self) -> Any:
        indices = next(self._iterator)
        # A sampler may refill the same list or tensor for its next batch.
        if isinstance(indices, list | tuple | range):
            self._waiting.append(list(indices))
        else:
            self._waiting.append(indices.tolist() if hasattr(indices, "tolist") else indices)
        self._issued += 1
        return indices

    def batch(self, number: int) -> Any:
        """The indices of the ``number``-th batch, from 1. Those before it are forgotten."""
        while len(self._waiting) > self._issued - number + 1:
            self._waiting.popleft()
        return self._waiting[0]


class _TappedSampler:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        return _IndexStream(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)


@cache
def _tapped_class(original: Any) -> type:
    class Tapped(original):
        _untapped_class = original

        @property
        def _index_sampler(self) -> _TappedSampler:
            return _TappedSampler(super()._index_sampler)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return copyreg._reconstructor, (original, object, None), vars(self)  # type: ignore[attr-defined]

    Tapped.__name__, Tapped.__qualname__ = original.__name__, original.__qualname__
    return Tapped


def _obstacle(loader: object) -> str | None:
    if not isinstance(loader, DataLoader):
        return f"The data is a {type(loader).__name__}, not a DataLoader"
    if isinstance(loader.dataset, IterableDataset):
        return "An IterableDataset has no row numbers"
    if not hasattr(loader.dataset, "__len__"):
        return "The data set has no length"
    if loader.num_workers and not loader.in_order:
        return "With in_order=False, batches arrive in an unknown order"
    kind = type(loader)
    if (kind.__iter__, kind._get_iterator) != (DataLoader.__iter__, DataLoader._get_iterator):
        return f"{kind.__name__} iterates in a way of its own"
    return None


class IndexTap:
    """Stands in for ``strategy.process_dataloader``, which sees each loader just before its use.

    Everything that watches one Trainer shares one tap: `attach` in ``setup``, `detach` after.

    Attributes:
        loads: Rises whenever Lightning loads the training data anew.
        evaluations: Whether validation and test loaders are tapped as well.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._shadowed = vars(trainer.strategy).get("process_dataloader")
        self._process = trainer.strategy.process_dataloader
        self._tapped: DataLoader[Any] | None = None
        self._evaluated: WeakSet[DataLoader[Any]] = WeakSet()
        self._users = 0
        self.loads = 0
        self.evaluations = False

    @staticmethod
    def attach(trainer: Trainer) -> "IndexTap":
        current = trainer.strategy.process_dataloader
        tap = current if isinstance(current, IndexTap) else IndexTap(trainer)
        vars(trainer.strategy)["process_dataloader"] = tap
        tap._users += 1
        return tap

    def detach(self) -> None:
        self._users -= 1
        if not self._users:
            self._untap()
            while self._evaluated:
                _restore(self._evaluated.pop())
            del vars(self._trainer.strategy)["process_dataloader"]
            if self._shadowed is not None:
                vars(self._trainer.strategy)["process_dataloader"] = self._shadowed

    def __call__(self, loader: Any) -> Any:
        loader = self._process(loader)
        if self._trainer.training:
            self._untap()
            self.loads += 1
            if _obstacle(loader) is None:
                self._tapped = _tap(loader)
        elif self.evaluations and not self._trainer.predicting:
            with suppress(Exception):  # such a loader is refused when its report is asked for
                if _obstacle(loader) is None:
                    self._evaluated.add(loader)
                    _tap(loader)
        return loader

    @property
    def has_loader(self) -> bool:
        return self._tapped is not None

    @property
    def loader(self) -> DataLoader[Any]:
        assert self._tapped is not None
        return self._tapped

    def obstacle(self) -> str | None:
        """Why the current batch's rows cannot be known, if they cannot."""
        fetcher: Any = self._trainer.fit_loop._data_fetcher
        loaders = fetcher.combined_loader.flattened
        if len(loaders) != 1:
            return "Training draws on several loaders at once"
        if loaders[0] is not self._tapped:
            return _obstacle(loaders[0]) or "The loader was in use before the callback was set up"
        if type(fetcher).__name__ != "_PrefetchDataFetcher":
            return "training_step takes a dataloader_iter"
        return None

    def indices(self) -> Any:
        """What the sampler gave for the current batch: a list, or one key without batching."""
        fetcher: Any = self._trainer.fit_loop._data_fetcher
        iterator = fetcher.combined_loader._iterator.iterators[0]
        # Without a length, Lightning fetches ahead to learn which batch is the last.
        return iterator._sampler_iter.batch(iterator._num_yielded - len(fetcher.batches))

    def _untap(self) -> None:
        # One loader may serve for training and for validation.
        if self._tapped is not None and not any(self._tapped is one for one in self._evaluated):
            _restore(self._tapped)
        self._tapped = None


class EvaluationRows:
    """The current batch of one of the validation or test loaders that `IndexTap` has tapped.

    Attributes:
        obstacle: Why its rows cannot be known, if they cannot.
    """

    def __init__(self, trainer: Trainer, number: int) -> None:
        self._loop: Any = trainer._active_loop
        fetcher = self._fetcher
        loaders = self._loaders = fetcher.combined_loader.flattened
        self.loader: DataLoader[Any] = loaders[number]
        self.obstacle = _obstacle(self.loader)
        if len(loaders) > 1 and fetcher.combined_loader._mode != "sequential":
            self.obstacle = "The step draws on several loaders at once"
        elif type(fetcher).__name__ != "_PrefetchDataFetcher":
            self.obstacle = "The step takes a dataloader_iter"
        elif self.obstacle is None and fetcher.length is None:
            self.obstacle = "A loader has no length"
        elif self.obstacle is None and not hasattr(self.loader, "_untapped_class"):
            self.obstacle = "The loader was in use before the callback was set up"

    @property
    def _fetcher(self) -> Any:
        return self._loop._data_fetcher

    def is_current(self) -> bool:
        """False once Lightning has loaded the data anew."""
        return self._fetcher.combined_loader.flattened is self._loaders

    def rows(self) -> list[Any]:
        iterator = self._fetcher.combined_loader._iterator.iterators[0]
        indices = iterator._sampler_iter.batch(iterator._num_yielded)
        return indices if isinstance(indices, list) else [indices]


def _tap(loader: Any) -> DataLoader[Any]:
    kind: Any = type(loader)
    if not hasattr(kind, "_untapped_class"):
        loader.__class__ = _tapped_class(kind)
        _refresh_persistent_workers(loader)
    return loader


def _restore(loader: Any) -> None:
    loader.__class__ = getattr(loader, "_untapped_class", type(loader))
    _refresh_persistent_workers(loader)


def _refresh_persistent_workers(loader: DataLoader[Any]) -> None:
    """Their iterator outlives an epoch, and keeps the sampler that it was made with."""
    if loader._iterator is not None:
        loader._iterator._index_sampler = loader._index_sampler
