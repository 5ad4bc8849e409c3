"""How the package fails, and how it keeps from failing."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class RecordingError(RuntimeError):
    """A run cannot be recorded correctly, or was not. The message names the cause."""


@contextmanager
def only_warn(what_failed: str) -> Iterator[None]:
    """For work beside training, which must never end a run."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"{what_failed}. {error}", stacklevel=3)
