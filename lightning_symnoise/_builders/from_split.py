"""The report of a run's training, validation or test set."""

from lightning_symnoise import _tasks
from lightning_symnoise._builders.from_probabilities import from_held_out
from lightning_symnoise._builders.from_run import KnownVerdict, from_run
from lightning_symnoise._builders.from_units import from_units
from lightning_symnoise._builders.origins import with_source
from lightning_symnoise._datasets import class_numbers
from lightning_symnoise._diagnostics import diagnose_split
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Evidence, Predictions, Window
from lightning_symnoise._state import CallbackState, SplitRecord

_NAMES = {"val": "validation", "test": "test"}
_CALLS = {"val": "fit with a validation loader, or validate", "test": "test"}


def from_split(
    run: CallbackState,
    split: str,
    number: int,
    window: Window | None,
    known: KnownVerdict | None = None,
) -> BaseReport:
    if split == "train":
        if number != 0:
            raise ValueError('dataloader_idx needs split="val" or split="test".')
        return from_run(run, window, known=known)
    if split not in _NAMES:
        raise ValueError(f'split must be "train", "val" or "test", not {split!r}.')
    if window is not None:
        raise ValueError(f"The {_NAMES[split]} set has no window: its passes are kept as a blend.")
    record = _usable(run, split, number)
    same_task = run.history is None or run.history.num_classes == record.num_classes
    names = (run.class_names if same_task else None) or record.class_names
    if record.units is not None:
        report = from_units(
            record.units.task,
            _tasks.Evidence(record.units.units, len(record.seen), held_out=True),
            ids=record.row_index.ids,
            seen=record.seen,
            class_names=names,
            source=_NAMES[split],
            notes=diagnose_split(run, record).items(),
        )
        return with_source(report, record.source)
    if names is not None:
        names = names + [str(missing) for missing in range(len(names), record.num_classes)]
    predictions = Predictions(record.top_k, record.own)
    trusted = class_numbers(run.trusted_classes, record.num_classes, names)
    report = from_held_out(
        Evidence(record.labels, record.num_classes, [predictions], trusted=trusted),
        ids=record.row_index.ids[:]
        if isinstance(record.row_index.ids, list)
        else record.row_index.ids.clone(),
        seen=record.seen,
        class_names=names,
        source=_NAMES[split],
        notes=diagnose_split(run, record).items(),
    )
    return with_source(report, record.source)


def _usable(run: CallbackState, split: str, number: int) -> SplitRecord:
    record, name = run.held_out.get((split, number)), _NAMES[split]
    if record is None:
        if others := sorted(known for kind, known in run.held_out if kind == split):
            raise ValueError(f"dataloader_idx is {number}, but the {name} loaders are {others}.")
        raise RecordingError(
            f"No {name} pass has been recorded. Pass the callback, without held_out=False, to "
            f"Trainer(callbacks=[...]) and call {_CALLS[split]}."
        )
    if isinstance(record, str):
        raise RecordingError(f"The {name} set could not be recorded. {record}")
    if not record.seen.any():
        raise RecordingError(f"Every logit of the {name} set was NaN or infinite.")
    return record
