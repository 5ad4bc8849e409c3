"""A dataset with fixes applied as its rows are served."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import IterableDataset, Subset

from lightning_symnoise._datasets import Selection
from lightning_symnoise._files import PathLike
from lightning_symnoise._relabel.changes import carry_out
from lightning_symnoise._relabel.following import Finder
from lightning_symnoise._relabel.inputs import ADVICE
from lightning_symnoise._relabel.label_field import (
    LabelField,
    has_fields,
    like,
    plain,
    replaced,
    taken,
)
from lightning_symnoise._relabel.plan import Policy, plans_for
from lightning_symnoise._relabel.target_changes import carry_out_edits
from lightning_symnoise._relabel.target_field import TargetField
from lightning_symnoise._relabel.target_matching import shown
from lightning_symnoise._review import task_in
from lightning_symnoise.report import NoiseReport

_PASSED_ON = ("classes", "class_to_idx", "features")


class Relabelled(Selection):
    """A dataset with its wrong labels changed, dropped or down-weighted. The original stays.

    Fixes follow their rows into a set that has grown, shrunk or been reordered, and a warning
    counts those that don't apply. Other data raises a ``ValueError``.

    Tags, token labels and numbers are edited in a copy of the sample's target, which keeps its
    type. A sample with a wrong mask is dropped.

    Args:
        dataset: The set that the report was made on, or a later version of it. Samples are
            tuples, lists, dicts or PyTorch Geometric's graphs.
        report_or_fixes: A report, or the path of a saved report or a fixes file. Of a fixes file,
            only its decisions apply.
        policy: What happens to the rows that no person has settled.
            ``"clean"`` relabels those whose action is relabel, and drops the others that are
            flagged, unless they are most of what is left of their class.
            ``"actions"`` leaves rows for review as they are.
            ``"relabel"`` gives every flagged row our suggestion, and ``"drop"`` drops them all.
            ``"weight"`` adds 1 - score to each sample: last, or under ``"weight"`` in a dict.
            ``"decided"`` does nothing.
        label: The label's key or place in a sample. By default, the field that fits the report.
        check_inputs: Whether to compare inputs with those that the report was made on.
        ids: Where the report has your own: a field's name, or one id for each of these rows.

    Attributes:
        dataset: The original.
        indices: Each row's position in it.
    """

    def __init__(
        self,
        dataset: Any,
        report_or_fixes: NoiseReport | PathLike,
        *,
        policy: Policy = "clean",
        label: str | int | None = None,
        check_inputs: bool = True,
        ids: Any = None,
    ) -> None:
        indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not indexed or isinstance(dataset, IterableDataset | Mapping | str):
            raise TypeError(
                "Relabelled needs a dataset with a length, whose rows are read by index, not a "
                f"{type(dataset).__name__}. Pass a loader's dataset, or one split of several."
            )
        plans, record = plans_for(report_or_fixes, policy)
        with isolate_rng(include_cuda=False):  # loading a sample may draw an augmentation
            finder, task = Finder(dataset, ids, check_inputs), task_in(plans[0].identity)
            if task is None:
                done = carry_out(finder, plans, record, label)
            else:
                done = carry_out_edits(finder, plans, record, task, label)
            self._weighted = policy == "weight"
            if self._weighted and has_fields(first := dataset[0]) and "weight" in first:
                raise ValueError('policy="weight" would replace the samples\' own field "weight".')
        for note in done.notes:
            warnings.warn(note, stacklevel=2)
        self.dataset, self._field, self._column = dataset, done.field, done.column
        # Arrays, since workers would copy a list as they count references to its entries.
        self._labels, self._targets, self._weights = done.labels, done.targets, done.weights
        self.indices = (self._weights > 0).nonzero()[0]
        self._edits = done.edits
        self._names = done.field.names() if isinstance(done.field, LabelField) else {}
        nameless = set(self._targets[self._targets >= 0].tolist()) - self._names.keys()
        if self._names and nameless:
            raise ValueError(
                f"The labels are names, but that of class {min(nameless)} is unknown. Give the "
                "report its class_names."
            )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        row = int(self.indices[operator.index(index)])
        return self._fixed(self.dataset[row], row)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = self.indices[np.asarray(indices, np.int64)].tolist()
        fetch = getattr(self.dataset, "__getitems__", None)
        samples = fetch(rows) if fetch else [self.dataset[row] for row in rows]
        return [self._fixed(samples[place], row) for place, row in enumerate(rows)]

    def __getattr__(self, name: str) -> Any:
        if name == "targets" and self._column is not None:
            return vars(self).setdefault(name, self._fixed_column())
        if name not in _PASSED_ON:
            raise AttributeError(f"'Relabelled' object has no attribute {name!r}")
        dataset = self.dataset
        while isinstance(dataset, Subset):
            dataset = dataset.dataset
        value = getattr(dataset, name)
        if name == "features" and not isinstance(value, Mapping):  # rows, with the dropped ones
            raise AttributeError(f"'Relabelled' object has no attribute {name!r}")
        return value

    def __repr__(self) -> str:
        changed = int((self._targets[self.indices] >= 0).sum())
        dropped = len(self._weights) - len(self)
        return f"<Relabelled: {len(self):,} rows; {changed:,} relabelled, {dropped:,} dropped>"

    def _fixed(self, sample: Any, row: int) -> Any:
        field, expected = self._field, self._labels[row]
        checked = expected >= 0 and isinstance(field, LabelField)
        if checked and field.number(label := sample[field.key]) != expected:  # type: ignore[union-attr]
            raise ValueError(
                f"The fixes don't fit this dataset. Row {row} has the label {plain(label)!r:.60}, "
                f"and the report has class {expected}. {ADVICE}"
            )
        if self._targets[row] >= 0:
            sample = replaced(sample, field.key, self._new_label(sample[field.key], row))
        if not self._weighted:
            return sample
        weight = torch.tensor(self._weights[row])
        if has_fields(sample):
            return replaced(sample, "weight", weight)
        return [*sample, weight] if isinstance(sample, list) else (*sample, weight)

    def _new_label(self, old: Any, row: int) -> Any:
        if isinstance(self._field, TargetField):
            if (edits := self._field.outstanding(old, self._edits[row])) is None:
                raise ValueError(
                    f"The fixes don't fit this dataset. Row {row} has the target {shown(old)}, "
                    f"which is not the one that they change. {ADVICE}"
                )
            return self._field.edited(old, edits) if edits else old
        target = int(self._targets[row])
        return like(old, self._names.get(target, target))

    def _fixed_column(self) -> Any:
        column = taken(self._column, self.indices)
        if isinstance(column, np.ndarray) and column.dtype.kind == "U":
            column = column.astype(object)  # a longer name would be cut short
        for place in (self._targets[self.indices] >= 0).nonzero()[0].tolist():
            column[place] = self._new_label(column[place], self.indices[place])
        return column
