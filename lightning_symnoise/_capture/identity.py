"""First-step checks that rows are who the sampler says, and that the data is the same as before."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from lightning_symnoise._capture.isolation import preserve_rng, side_loader
from lightning_symnoise._datasets import row_sums
from lightning_symnoise._state import DatasetFingerprint

CHECKSUM_ROWS = 32


class _OneByOne:
    """Collates each sample alone, where nothing can be reordered, and returns the checksums."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> Tensor:
        return torch.cat([row_sums(self.collate([sample]), 1) for sample in samples])


def fetch_sums(loader: DataLoader[Any], rows: list[int]) -> Tensor | None:
    """The checksums of rows loaded afresh, or None where they cannot be loaded one by one."""
    if loader.batch_sampler is None:
        return None
    try:
        with preserve_rng(loader.dataset, loader.collate_fn):
            (sums,) = side_loader(loader, [rows], _OneByOne(loader.collate_fn))
    except Exception:  # a collate function may need a whole batch; the later label check remains
        return None
    return sums if len(sums) == len(rows) else None


def is_relabelling(given: Tensor, used: Tensor) -> bool:
    """Whether ``used`` is a function of ``given``, with enough repeats to show it."""
    classes = len(given.unique())
    pairs = torch.stack([given.float(), used.float()]).unique(dim=1).shape[1]
    return pairs == classes <= len(given) // 2


def is_reordered(loader: DataLoader[Any], rows: list[int], sums: Tensor, labels: Tensor) -> bool:
    """Whether the collate function, a transfer hook or the step moved rows within a batch.

    Args:
        sums: The checksums of the batch that the step received.
        labels: The labels that the loss received.
    """
    labels = labels.cpu().float()
    truth = sums if loader.collate_fn is default_collate else fetch_sums(loader, rows)
    if truth is None:
        return False

    def shuffled(column: Tensor, seen: Tensor) -> bool:
        return not column.equal(seen) and column.sort().values.equal(seen.sort().values)

    if truth.shape == sums.shape and any(
        len(column.unique()) > 2 and shuffled(column, seen)
        for column, seen in zip(truth.T, sums.T, strict=True)
    ):
        return True
    columns = list(truth.masked_fill(truth < 0, -1).T)
    return not any(column.equal(labels) for column in columns) and any(
        shuffled(column, labels) and not is_relabelling(column, labels) for column in columns
    )


def describe(naming: str, ids: Tensor | None, rows: list[int], sums: Tensor) -> DatasetFingerprint:
    """``naming`` says what identifies a row; ``ids`` is None for a stream."""
    digest = hashlib.sha256(naming.encode() + (b"" if ids is None else ids.numpy().tobytes()))
    return DatasetFingerprint(
        digest.hexdigest(), rows[:CHECKSUM_ROWS], sums[: min(len(rows), CHECKSUM_ROWS)].clone()
    )


def holds_other_inputs(
    loader: DataLoader[Any], before: DatasetFingerprint, now: DatasetFingerprint
) -> bool:
    """Whether the rows noted earlier now hold something else. Random augmentation hides that."""
    sums = fetch_sums(loader, now.rows + before.rows)
    if sums is None or not sums.shape[1] == now.sums.shape[1] == before.sums.shape[1]:
        return False
    again, earlier = sums.split([len(now.rows), len(before.rows)])
    return bool(same_sums(again, now.sums).all()) and mostly_differ(earlier, before.sums)


def same_sums(one: Tensor, other: Tensor) -> Tensor:
    """``[rows]`` whether two loadings gave the same."""
    return one.isclose(other, rtol=1e-4, atol=1e-4).all(1)


def mostly_differ(one: Tensor, other: Tensor) -> bool:
    return bool(same_sums(one, other).float().mean() < 0.1)
