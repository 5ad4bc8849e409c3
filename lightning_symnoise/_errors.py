"""The one error that is particular to this package."""


class RecordingError(RuntimeError):
    """A run cannot be recorded correctly, or was not. The message names the cause."""
