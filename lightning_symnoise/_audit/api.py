"""From what the user passes to a report."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._audit.folds import conflicts, deal, read_splits, units
from lightning_symnoise._audit.inputs import Inputs
from lightning_symnoise._audit.limits import check_classes
from lightning_symnoise._audit.multi_output import predict_numbers, predict_tags
from lightning_symnoise._audit.targets import TAGS, Targets, read_targets, task_of_labels
from lightning_symnoise._audit.training import held_out
from lightning_symnoise._audit.zero_shot import zero_shot
from lightning_symnoise._builders import from_held_out, from_predictions, with_survey
from lightning_symnoise._datasets import (
    Matrix,
    as_matrix,
    digests,
    encode,
    frame_index,
    matrix_without_copies,
    row_ids,
    scaled,
)
from lightning_symnoise._embedding import Embedding
from lightning_symnoise._maths import chosen_device, seeded, usual_torch
from lightning_symnoise._neighbours import survey
from lightning_symnoise._relabel import note_inputs
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Evidence, Predictions, duplicate_sets, probe
from lightning_symnoise._tasks import MULTICLASS
from lightning_symnoise.report import NoiseReport

_SETS_SHOWN = 5
_PROBE_FOLDS = 10


@usual_torch()
def audit(
    features: Any,
    labels: Any = None,
    *,
    seed: int = 0,
    groups: Any = None,
    trusted_classes: Iterable[int | str] = (),
    ids: Any = None,
    progress: bool = True,
    task: str = "auto",
    device: str | torch.device = "auto",
    splits: Any = None,
    model: str | None = None,
    class_names: Iterable[Any] | None = None,
) -> NoiseReport:
    """Find the wrong labels, near-duplicates and outliers of a table, arrays, texts or images.

    Args:
        features: One row for each label: a tensor, an array, a sparse matrix or a DataFrame.
            Columns need no scaling, and may hold NaN or, in a DataFrame, categories and dates.
            Ids, free text and a copy of the labels are left out, with a warning.
            A list of texts, images or their paths is embedded first, as are those of a Dataset.
        labels: Class numbers or names. None, NaN, ``""`` and negative numbers are unlabelled.
            Tags are ``[N, K]`` zeros and ones, or a list for each row. Regression targets are
            ``[N]`` or ``[N, D]``. NaN is an unknown tag or output. By default, a Dataset's own.
        seed: The same seed gives the same report on one machine.
        groups: One value for each row. Rows of one group never judge each other.
        trusted_classes: Classes, by number or name, whose labels are right wherever given.
        ids: What the report calls each row. By default, its position.
        progress: Whether to show a progress bar in a terminal or a notebook.
        task: ``"multiclass"``, ``"multilabel"`` or ``"regression"``. By default the labels tell,
            and one whole number a row is a class.
        device: Where to train. ``"auto"`` is the current CUDA device, or MPS, or else the CPU.
        splits: One value for each row, such as ``"train"`` or ``"val"``. The report points out
            the near-duplicates that are in several splits.
        model: What embeds texts or images: ``"fast"``, ``"best"``, which also reads the class
            names, a name on the Hugging Face Hub, or a folder. With it, an array of pixels is
            embedded too.
        class_names: One for each class number. By default, the labels' or a Dataset's own.
    """
    inputs = Inputs.read(features, labels, model)
    options = _Options(seed, groups, ids, progress, device, splits, model)
    if (task := task_of_labels(inputs.labels, task)) == MULTICLASS:
        report = _of_classes(inputs, trusted_classes, class_names, options)
    elif list(trusted_classes) or class_names is not None:
        unsuited = "trusted_classes" if class_names is None else "class_names"
        raise ValueError(f'{unsuited} does not suit the task "{task}".')
    else:
        report = _of_targets(inputs, read_targets(inputs.labels, task), task, options)
    report = replace(
        report,
        warnings=(*report.warnings, *inputs.warnings()),
        _data=note_inputs(features),
        _samples=inputs.samples(report),
        _content=inputs.content(report),
        _index=frame_index(features, labels),
    )
    return NoiseReport(**vars(report))


class _Options(NamedTuple):
    seed: int
    groups: Any
    ids: Any
    progress: bool
    device: str | torch.device
    splits: Any
    model: str | None

    def embedded(self, inputs: Inputs, rows: int, names: list[str] | None = None) -> Embedding:
        return inputs.embedded(rows, self.model, self.device, names, self.progress)


def _of_classes(inputs: Inputs, trusted_classes: Any, names: Any, options: _Options) -> BaseReport:
    encoded = encode(inputs.labels, inputs.class_names if names is None else names)
    given, (seed, groups, ids, progress, device, *_) = encoded.labels, options
    check_classes(given)
    classes = max(int(given.max()) + 1, len(encoded.names or ()))
    if encoded.names is not None and len(encoded.names) < classes:
        raise ValueError(
            f"There is a label {classes - 1}, but only {len(encoded.names)} class names."
        )
    trusted = encoded.trusted(trusted_classes, classes)
    named = row_ids(ids, len(given))
    splits, split_names = read_splits(options.splits, len(given))
    features, described = options.embedded(inputs, len(given), encoded.names)
    matrix = as_matrix(features, given)
    duplicates = _duplicates(matrix.values)
    found = survey(matrix.values, given, duplicates)
    unit = units(found.leaders, groups)
    models = predict(matrix.values, given, unit, seed, progress, device, found.leaders)
    by_name = None if described is None else zero_shot(described, given)
    conflict = conflicts(duplicates, given.masked_fill(found.space.empty, -1))
    report = from_held_out(
        Evidence(given, classes, models, trusted=trusted, zero_shot=by_name),
        ids=named,
        seen=torch.ones_like(given, dtype=torch.bool),
        class_names=encoded.names,
        source="audit",
        notes=_notes(conflict, matrix),
    )
    report = replace(report, conflicts=conflict, _splits=splits, _split_names=split_names)
    return with_survey(report, found)


def _of_targets(given: Inputs, targets: Targets, task: str, options: _Options) -> BaseReport:
    values = targets.values
    matrix = matrix_without_copies(options.embedded(given, len(values)).features, values)
    named, device = row_ids(options.ids, len(values)), chosen_device(options.device)
    duplicates, labelled = _duplicates(matrix.values), values.isfinite().any(1)
    splits, split_names = read_splits(options.splits, len(values))
    found = survey(matrix.values, torch.full_like(duplicates, -1), duplicates)
    unit = units(found.leaders, options.groups)
    _check_units(unit[labelled])
    with seeded(options.seed), torch.autocast(device.type, enabled=False):
        inputs, fit = scaled(matrix.values), predict_tags if task == TAGS else predict_numbers
        predictions = fit(inputs, values, unit, options.progress, device)
    # Two measurements of one thing may both be right.
    kinds = duplicate_sets(values) if task == TAGS else torch.zeros_like(duplicates)
    conflict = conflicts(
        duplicates, kinds.masked_fill(values.isnan().any(1) | found.space.empty, -1)
    )
    report = from_predictions(
        task,
        predictions,
        values,
        ids=named,
        class_names=targets.names,
        features=inputs,
        source="audit",
        notes=_notes(conflict, matrix),
    )
    report = replace(report, _splits=splits, _split_names=split_names)
    return with_survey(replace(report, conflicts=conflict if task == TAGS else None), found)


def _check_units(unit: Tensor) -> None:
    if len(unit.unique()) < 2:
        raise ValueError(
            "All labelled rows are in one group or have the same features, so none can be judged "
            "by the others."
        )


def predict(
    values: Tensor,
    labels: Tensor,
    unit: Tensor,
    seed: int,
    progress: bool,
    device: str | torch.device = "auto",
    leaders: Tensor | slice = slice(None),
) -> list[Predictions]:
    """Held-out predictions for every row, which leave torch's random stream as it was.

    The probes see each row as its leader, as `Survey` explains.
    """
    _check_units(unit[labels >= 0])
    present, device = labels[labels >= 0].unique(), chosen_device(device)
    compact = torch.searchsorted(present, labels).masked_fill(labels < 0, -1)
    with seeded(seed), torch.autocast(device.type, enabled=False):
        features = scaled(values)
        models = held_out(features, compact, unit, len(present), progress, device)
        folds = deal(unit, compact, _PROBE_FOLDS)
        models += probe(features[leaders], compact, len(present), folds)
    numbers = torch.cat([present, torch.tensor([-1])])
    return [Predictions(top._replace(classes=numbers[top.classes]), own) for top, own in models]


def _duplicates(values: Any) -> Tensor:
    import pandas as pd

    if isinstance(values, Tensor):
        return duplicate_sets(values)
    return torch.from_numpy(pd.factorize(digests(values).keys)[0])


def _notes(conflict: Tensor, matrix: Matrix) -> Iterator[tuple[str, str]]:
    sets = conflict[conflict >= 0].unique()
    if len(sets):
        shown = ((conflict == one).nonzero()[:6, 0].tolist() for one in sets[:_SETS_SHOWN])
        yield (
            "conflicting_duplicates",
            f"{int((conflict >= 0).sum()):,} rows have the same features as a row with another "
            f"label, such as the rows {', '.join(map(str, shown))}. Either a label is wrong, or "
            "the features don't tell those classes apart. report.conflicts, and the CSV's column "
            "`conflict`, mark them all.",
        )
    if matrix.ignored:
        yield (
            "columns_ignored",
            f"The columns {matrix.ignored} look like ids or free text, and were not used.",
        )
    if matrix.leaks:
        yield (
            "labels_among_features",
            f"The columns {matrix.leaks} repeat the labels and would vouch for every one of them, "
            "so they were not used.",
        )
    if matrix.telling:
        yield (
            "column_gives_labels",
            f"The columns {matrix.telling[:10]} give nearly every label. If one was derived from "
            "the labels, it hides the wrong ones: leave it out.",
        )
