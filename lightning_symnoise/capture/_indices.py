"""Which rows of the data set are in the batch that Lightning is training on.

The training loader's class is swapped in place for a subclass whose index sampler remembers what
it hands out. The loader, its data set and its random streams stay as they are.
"""

import copyreg
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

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
        @property
        def _index_sampler(self) -> _TappedSampler:
            return _TappedSampler(super()._index_sampler)

        def __reduce_ex__(self, protocol: Any) -> Any:
            return copyreg._reconstructor, (original, object, None), vars(self)  # type: ignore[attr-defined]

    Tapped.__name__, Tapped.__qualname__ = original.__name__, original.__qualname__
    return Tapped


def _obstacle(loader: object) -> str | None:
    if not isinstance(loader, DataLoader):
        return f"The training data is a {type(loader).__name__}, not a DataLoader"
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
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._shadowed = vars(trainer.strategy).get("process_dataloader")
        self._process = trainer.strategy.process_dataloader
        self._tapped: DataLoader[Any] | None = None
        self._users = 0
        self.loads = 0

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
            del vars(self._trainer.strategy)["process_dataloader"]
            if self._shadowed is not None:
                vars(self._trainer.strategy)["process_dataloader"] = self._shadowed

    def __call__(self, loader: Any) -> Any:
        loader = self._process(loader)
        if self._trainer.training:
            self._untap()
            self.loads += 1
            if _obstacle(loader) is None:
                kind: Any = type(loader)
                loader.__class__ = _tapped_class(kind)
                self._tapped = loader
                _refresh_persistent_workers(loader)
        return loader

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
        if self._tapped is not None:
            self._tapped.__class__ = type(self._tapped).__bases__[0]
            _refresh_persistent_workers(self._tapped)
            self._tapped = None


def _refresh_persistent_workers(loader: DataLoader[Any]) -> None:
    """Their iterator outlives an epoch, and keeps the sampler that it was made with."""
    if loader._iterator is not None:
        loader._iterator._index_sampler = loader._index_sampler
