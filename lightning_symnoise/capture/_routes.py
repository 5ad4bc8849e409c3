"""The one-line ways out that refusals show."""

from lightning_symnoise._errors import RecordingError


def returning(*keys: str) -> str:
    """The line of ``training_step`` that hands over ``keys``."""
    items = ", ".join(f'"{key}": {key}' for key in keys)
    return f'\n\n    return {{"loss": loss, "symnoise": {{{items}}}}}\n\n'


SWEEP = "\n\n    CRTCallback(sweep=True)\n\n"
SWEEP_FUNCTION = "\n\n    CRTCallback(sweep=lambda module, batch: (logits, labels))\n\n"
ONE_CLASS_A_SAMPLE = "are not supported: each sample must have exactly one class."


def untraceable(reason: str, step: str) -> RecordingError:
    return RecordingError(
        f"{reason}, so a prediction cannot be traced to its sample. Put an integer or a "
        f"string for each sample in the batch, and end {step} with" + returning("ids").rstrip()
    )
