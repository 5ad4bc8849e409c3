"""The classes whose labels a user vouches for."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from torch import Tensor


def checked_trusted(classes: Any) -> list[int | str]:
    """Plain numbers and names, as they are kept in a checkpoint."""
    given = classes.tolist() if isinstance(classes, Tensor) else classes
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"trusted_classes must be a list, even of one class: [{classes!r}].")
    return [int(one) if isinstance(one, Integral) else str(one) for one in given]


def class_numbers(
    trusted: Iterable[int | str], num_classes: int, names: Sequence[str] | None
) -> tuple[int, ...]:
    """The numbers of classes that are given by number or by name."""
    numbers = set()
    for one in trusted:
        number = list(names).index(one) if names and isinstance(one, str) and one in names else one
        if isinstance(number, str) or not 0 <= number < num_classes:
            known = f", named {', '.join(map(repr, names[:10]))}" if names else ""
            raise ValueError(
                f"trusted_classes holds {one!r}, but the classes are 0 to {num_classes - 1}"
                f"{known}{', ...' * (len(names or ()) > 10)}."
            )
        numbers.add(number)
    return tuple(sorted(numbers))


def class_names(dataset: Any, num_classes: int) -> list[str] | None:
    """From torchvision's ``classes``, or a Hugging Face dataset's label feature."""
    names = getattr(dataset, "classes", None)
    features = getattr(dataset, "features", None)
    if names is None and isinstance(features, Mapping):
        names = getattr(features.get("label", features.get("labels")), "names", None)
    # More names than classes belong to another numbering, as after a target transform.
    fitting = isinstance(names, list | tuple) and len(names) <= num_classes
    return [str(name) for name in names or ()] if fitting else None
