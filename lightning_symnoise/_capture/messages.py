"""The one-line ways out that refusals show."""

import warnings

from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import DEFAULT_NAME


def return_hint(*keys: str) -> str:
    """The line of ``training_step`` that hands over ``keys``."""
    items = ", ".join(f'"{key}": {key}' for key in keys)
    return f'\n\n    return {{"loss": loss, "symnoise": {{{items}}}}}\n\n'


SWEEP_FUNCTION = "\n\n    CRTCallback(sweep=lambda module, batch: (logits, labels))\n\n"
OTHER_TASKS = (
    'For several targets in a sample, use CRTCallback(task=...) without sweep: "multilabel", '
    '"tokens", "pixels" or "regression".'
)


def untraceable(reason: str, step: str) -> RecordingError:
    return RecordingError(
        f"{reason}, so a prediction cannot be traced to its sample. Put an integer or a "
        f"string for each sample in the batch, and end {step} with" + return_hint("ids").rstrip()
    )


def several_heads(own: str, names: list[str | None]) -> RecordingError:
    """``names`` has one that picks each head, where there is one."""
    found = f"The loss has terms for several heads, and the name {own!r} picks none of them."
    if len(names) > 1 and all(names):
        callbacks = ", ".join(f'CRTCallback(name="{name}")' for name in names)
        return RecordingError(
            f"{found} Use a callback for each head that you want to check:\n\n"
            f"    callbacks=[{callbacks}]\n\nOr say which is meant, by ending training_step with"
            + return_hint("logits").rstrip()
        )
    line = return_hint("logits")
    if own != DEFAULT_NAME:
        line = line.replace('{"logits": logits}', f'{{"{own}": {{"logits": logits}}}}')
    return RecordingError(
        f"{found} Say which is meant, by ending training_step with{line.rstrip()}"
    )


def miscounted(samples: int, predictions: int) -> RecordingError:
    found = f"A batch of {samples} samples gave {predictions} predictions."
    if predictions > samples:
        return RecordingError(
            f"{found} {OTHER_TASKS} If each prediction is a "
            "sample or a view of one, give each an id:" + return_hint("ids").rstrip()
        )
    return RecordingError(
        f"{found} If the step leaves missing labels out of the loss, return the logits of the "
        f"whole batch:{return_hint('logits')}If the collate function or the step drops rows for "
        "another reason, return the ids of those that are left:" + return_hint("ids").rstrip()
    )


def announce_fault(fault: str, may_raise: bool, cause: Exception | None = None) -> None:
    if may_raise:
        raise RecordingError(
            f"CRTCallback cannot record this run. {fault}\n\nTo train on without a report, use "
            'CRTCallback(on_unsupported="warn").'
        ) from cause
    warnings.warn(
        "CRTCallback has stopped recording. Training goes on, but there will be no report. "
        + fault,
        stacklevel=3,
    )
