"""What a data set says of itself without loading a sample."""

from collections.abc import Mapping
from typing import Any

from lightning_symnoise.data._subsets import resolve

__all__ = ["class_names", "resolve"]


def class_names(dataset: Any, num_classes: int) -> list[str] | None:
    """From torchvision's ``classes``, or a Hugging Face data set's label feature."""
    names = getattr(dataset, "classes", None)
    features = getattr(dataset, "features", None)
    if names is None and isinstance(features, Mapping):
        names = getattr(features.get("label", features.get("labels")), "names", None)
    # More names than classes belong to another numbering, as after a target transform.
    fitting = isinstance(names, list | tuple) and len(names) <= num_classes
    return [str(name) for name in names or ()] if fitting else None
