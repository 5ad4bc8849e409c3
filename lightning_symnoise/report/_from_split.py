"""The report of a run's training, validation or test set."""

from lightning_symnoise._errors import RecordingError
from lightning_symnoise._scoring.evidence import Evidence, Predictions
from lightning_symnoise._scoring.verdict import Window
from lightning_symnoise.history._held_out import SplitRecord
from lightning_symnoise.history._run import Run
from lightning_symnoise.history._trusted import class_numbers
from lightning_symnoise.history._visits import ids_to_array
from lightning_symnoise.report._from_history import from_run
from lightning_symnoise.report._from_probabilities import from_held_out
from lightning_symnoise.report._report import NoiseReport

_NAMES = {"val": "validation", "test": "test"}
_CALLS = {"val": "fit with a validation loader, or validate", "test": "test"}


def from_split(run: Run, split: str, number: int, window: Window | None) -> NoiseReport:
    if split == "train":
        if number != 0:
            raise ValueError('dataloader_idx needs split="val" or split="test".')
        return from_run(run, window)
    if split not in _NAMES:
        raise ValueError(f'split must be "train", "val" or "test", not {split!r}.')
    if window is not None:
        raise ValueError(f"The {_NAMES[split]} set has no window: its passes are kept as a blend.")
    record = _usable(run, split, number)
    same_task = run.history is None or run.history.num_classes == record.num_classes
    names = (run.class_names if same_task else None) or record.class_names
    if names is not None:
        names = names + [str(missing) for missing in range(len(names), record.num_classes)]
    predictions = Predictions(record.belief, record.own)
    trusted = class_numbers(run.trusted_classes, record.num_classes, names)
    return from_held_out(
        Evidence(record.labels, record.num_classes, [predictions], trusted=trusted),
        ids=record.roster.ids[:]
        if isinstance(record.roster.ids, list)
        else record.roster.ids.clone(),
        seen=record.seen,
        class_names=names,
        source=_NAMES[split],
        notes=_notes(run, record).items(),
    )


def _usable(run: Run, split: str, number: int) -> SplitRecord:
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


def _notes(run: Run, record: SplitRecord) -> dict[str, str]:
    notes = {}
    if record.training_data and run.history is not None:
        trained = ids_to_array(run.history.roster.ids)[run.history.seen.numpy()]
        judged = ids_to_array(record.roster.ids)[record.seen.numpy()]
        if shared := len(set(trained.tolist()).intersection(judged.tolist())):
            notes["not_held_out"] = (
                f"{shared:,} of these {len(judged):,} rows were trained on, so the network may "
                "have memorised their wrong labels. Use the training set's report for them."
            )
    if record.restarted:
        notes["data_changed"] = (
            "The loader's rows or labels changed during the run. Only the passes since the last "
            "change are in this report."
        )
    if record.not_finite:
        notes["not_finite"] = (
            f"{record.not_finite:,} rows had only NaN or infinite predictions, and count as unseen."
        )
    if record.num_classes == 2 and record.labels[record.seen].unique().tolist() == [-1, 1]:
        notes["signed_labels"] = (
            "No row has label 0, and negative labels count as blank. If the classes are -1 and 1, "
            'return "labels": labels > 0 under "symnoise".'
        )
    return notes
