"""Look inside batches, whatever their layout."""

from collections.abc import Mapping
from typing import Any

from lightning_symnoise.data._checksums import Path, row_sums, tensors

__all__ = ["Path", "follow", "is_label_name", "label_paths", "row_sums", "tensors"]

_LABEL_NAMES = {"label", "labels", "target", "targets", "y"}


def follow(batch: Any, path: Path) -> Any:
    for key in path:
        batch = batch[key] if isinstance(batch, Mapping | list | tuple) else getattr(batch, key)
    return batch


def is_label_name(key: Any) -> bool:
    return str(key).lower() in _LABEL_NAMES


def label_paths(batch: Any, rows: int, num_classes: int | None = None) -> list[Path]:
    """Where the labels may be: under a usual name, or in a tensor of one class for each row."""
    found = [(path, tensor) for path, tensor in tensors(batch) if path and path != (0,)]
    named = [path for path, _ in found if is_label_name(path[-1])]
    if named or len(found) == 1:
        return named or [found[0][0]]
    columns = [(path, tensor.float()) for path, tensor in found if tensor.numel() == rows]
    return [
        path
        for path, column in columns
        if (column.nan_to_num().frac() == 0).all()
        and (num_classes is None or not (column >= num_classes).any())
    ]
