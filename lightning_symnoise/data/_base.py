"""What all data modules share: injected noise and loaders."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Literal

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_symnoise._maths import (
    asymmetric_noise,
    instance_noise,
    one_sided_noise,
    symmetric_noise,
)
from lightning_symnoise.data._rows import Rows, Splits, collate

MapName = Literal["mnist", "cifar10", "cifar100"]


class ArrayDataModule(LightningDataModule, ABC):
    """A classification set that fits in memory. It is read when it is first used.

    Args:
        batch_size: Rows in a batch.
        num_workers: Loader processes. Batches are cut from memory, so 0 is usually fastest.
        noise: The kind of noise to inject into the training labels. ``one_sided`` hides members
            of the rarest class under the commonest.
        noise_rate: The chance of a flip, from 0 to 1. At 0 nothing is injected.
        noise_map: For ``asymmetric``, a named map or ``{source: target}``. MNIST, digits and
            CIFAR default to their own.
        noise_seed: Decides which labels flip, whatever the seed of the run.
    """

    _usual_map: ClassVar[MapName | None] = None

    def __init__(
        self,
        *,
        batch_size: int = 256,
        num_workers: int = 0,
        noise: Literal["symmetric", "asymmetric", "instance", "one_sided"] = "symmetric",
        noise_rate: float = 0.0,
        noise_map: MapName | dict[int, int] | None = None,
        noise_seed: int = 0,
    ) -> None:
        super().__init__()
        if noise not in (kinds := ("symmetric", "asymmetric", "instance", "one_sided")):
            raise ValueError(f"Expected noise to be one of {kinds}, but got {noise!r}.")
        if not 0 <= noise_rate <= 1:
            raise ValueError(f"Expected a noise_rate from 0 to 1, but got {noise_rate}.")
        if batch_size < 1:
            raise ValueError(f"Expected a batch_size of 1 or more, but got {batch_size}.")
        if noise_map is not None and noise != "asymmetric":
            raise ValueError(f"noise_map is for asymmetric noise, but noise is {noise!r}.")
        self._noise_map = noise_map or self._usual_map
        if noise == "asymmetric" and self._noise_map is None:
            raise ValueError("Asymmetric noise on this data needs a noise_map, such as {0: 1}.")
        self.batch_size = batch_size
        self.num_workers = num_workers
        self._noise, self._noise_rate, self._noise_seed = noise, noise_rate, noise_seed

    @property
    def train_set(self) -> Rows:
        """Pairs of an input and its given label, after any injected noise."""
        return self._splits.train

    @property
    def classes(self) -> list[str]:
        """The class names."""
        return self.train_set.classes

    @property
    def true_labels(self) -> Tensor | None:
        """The training rows' right labels, for scoring, or None where only one set is known."""
        return self._splits.true_labels

    def setup(self, stage: str) -> None:
        _ = self._splits

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train_set, shuffle=True)

    def test_dataloader(self) -> DataLoader:
        if self._splits.test is None:
            raise ValueError("This data has no test rows.")
        return self._loader(self._splits.test, shuffle=False)

    @abstractmethod
    def _read(self) -> Splits: ...

    @cached_property
    def _splits(self) -> Splits:
        self.prepare_data()
        splits = self._read()
        if not self._noise_rate:
            return splits
        truth = splits.train.labels if splits.true_labels is None else splits.true_labels
        return Splits(replace(splits.train, labels=self._noisy(splits.train)), splits.test, truth)

    def _noisy(self, rows: Rows) -> Tensor:
        labels, count = rows.labels, len(rows.classes)
        rate, seed = self._noise_rate, self._noise_seed
        if self._noise == "symmetric":
            return symmetric_noise(labels, rate, num_classes=count, seed=seed)
        if self._noise == "instance":
            return instance_noise(labels, rate, rows[:][0], num_classes=count, seed=seed)
        if self._noise == "one_sided":
            present, sizes = labels[labels >= 0].unique(return_counts=True)
            by_size = present[sizes.argsort(descending=True, stable=True)].tolist()
            return one_sided_noise(labels, rate, source=by_size[-1], target=by_size[0], seed=seed)
        assert self._noise_map is not None
        certain = asymmetric_noise(labels, 1.0, self._noise_map)
        if certain.max() >= count or certain.equal(labels):
            raise ValueError(
                f"The noise_map {self._noise_map!r} does not fit the classes 0 to {count - 1}."
            )
        return asymmetric_noise(labels, rate, self._noise_map, seed=seed)

    def _loader(self, rows: Rows, shuffle: bool) -> DataLoader:
        return DataLoader(
            rows,
            batch_size=self.batch_size,
            shuffle=shuffle,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            collate_fn=collate,
        )
