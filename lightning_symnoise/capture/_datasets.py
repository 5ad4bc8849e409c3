"""What a data set says of itself without loading a sample."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset


def resolve(dataset: Any) -> tuple[Any, Tensor]:
    """The data set under any Subsets, and each row's index in it."""
    ids = torch.arange(len(dataset))
    while isinstance(dataset, Subset) and len(dataset) == len(dataset.indices):
        indices = torch.as_tensor(dataset.indices, dtype=torch.long, device="cpu")
        dataset = dataset.dataset
        ids = indices[ids] % len(dataset)
    return dataset, ids


def class_names(dataset: Any, num_classes: int) -> list[str] | None:
    """From torchvision's ``classes``, or a Hugging Face data set's label feature."""
    names = getattr(dataset, "classes", None)
    features = getattr(dataset, "features", None)
    if names is None and isinstance(features, Mapping):
        names = getattr(features.get("label", features.get("labels")), "names", None)
    # More names than classes belong to another numbering, as after a target transform.
    fitting = isinstance(names, list | tuple) and len(names) <= num_classes
    return [str(name) for name in names or ()] if fitting else None
