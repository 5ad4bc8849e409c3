"""Enough about a dataset to tell it from another."""

from dataclasses import dataclass

from torch import Tensor

from lightning_symnoise._state.keys import Keys

FINGERPRINT_KEYS = Keys("digest rows sums size nodes")


@dataclass(frozen=True)
class DatasetFingerprint:
    """A digest of a dataset's shape, and a sample of its content.

    Attributes:
        digest: Of its length and row ids, and of how rows are named; the same for all streams.
        rows: The positions of a few rows.
        sums: ``[rows, fields]`` checksums of what those rows held.
        size: The length of the dataset under its Subsets, where the ids are indices in it.
        nodes: Whether the ids are those of a graph's nodes, and not of the loader's rows.
    """

    digest: str
    rows: list[int]
    sums: Tensor
    size: int | None = None
    nodes: bool = False
