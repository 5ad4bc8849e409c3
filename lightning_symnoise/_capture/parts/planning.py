"""Decide at the first step which output and target are watched, and so which task it is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._capture.messages import return_hint, several_heads, untraceable
from lightning_symnoise._capture.outputs import NUMBER, Output
from lightning_symnoise._capture.parts.layouts import Layout, from_bytes, layout_of
from lightning_symnoise._capture.parts.reader import PartsReader
from lightning_symnoise._capture.parts.refusals import (
    is_reconstruction,
    refuse_boxes,
    refuse_language_model,
    refuse_mixed_masks,
    refuse_moved_tags,
    refuse_tags_of_tokens,
)
from lightning_symnoise._capture.terms import smoothing_of
from lightning_symnoise._datasets import Path, is_label_name, tensors
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._tasks import MultiLabel, Pixels, Regression, Tokens

_NOT_TARGETS = {"input_ids", "attention_mask", "token_type_ids", "position_ids", "word_ids"}
_ALIKE = 0.75  # a field whose ones are nearly all given tags is a second labelling, and no mask
_NAME_LABELS = "End training_step with" + return_hint("labels").rstrip()


class _Field(NamedTuple):
    path: Path
    values: Tensor
    layout: Layout


@dataclass(frozen=True)
class PartsPlanner:
    """This reads values.

    Attributes:
        name: The callback's, which picks a field of the batch.
        wanted: A task's name, or "auto".
        samples: The batch's size.
        width, field, ignore_index: What training found, for validation.
    """

    name: str
    wanted: str
    given: Mapping[str, Any]
    batch: Any
    samples: int
    width: int | None = None
    field: Path | None = None
    ignore_index: int = -100

    def reader(self, outputs: list[Output]) -> PartsReader | None:
        """None if the step has none of these tasks."""
        if self.wanted == "auto":
            refuse_boxes(self.batch)
        if not all(isinstance(self.given[key], Tensor) for key in self.given.keys() - {"ids"}):
            return None
        candidates = self._candidates(outputs)
        # Beside a loss on classes, one on numbers is a regulariser, unless it is asked for.
        classifies = any(one.kind != NUMBER and one.origin == "loss" for one in outputs)
        named = any(path[-1:] == (self.name,) for path, _ in tensors(self.batch))
        several = sum(one.kind == NUMBER and one.origin == "loss" for one in outputs) > 1
        for output, place in candidates:
            if output.kind == NUMBER and classifies and self.wanted == "auto" and not named:
                continue
            if (reader := self._of_output(output, place, named, several)) is not None:
                target = reader.read(outputs, self.given, self.batch).target
                if self._holds_labels(reader, target):
                    return reader if named else self._among_heads(reader, output, candidates)
        return None

    def _among_heads(
        self, first: PartsReader, output: Output, candidates: list[tuple[Output, int]]
    ) -> PartsReader:
        """Of equal terms on different fields, training's or one with a label's name is meant."""
        if first.origin != "loss" or not first.field:
            return first
        readers = {first.field: first}
        for other, place in candidates:
            if other.target is None or other.kind != output.kind:
                continue
            for field in self._fields(other):
                alike = type(field.layout.task) is type(first.layout.task)
                own = alike and _plain(field.values).equal(_plain(other.target))
                if own and (reader := self._of_output(other, place, False, False)) and reader.field:
                    readers.setdefault(reader.field, reader)
        labels = [path for path in readers if is_label_name(path[-1])]
        meant = [path for path in readers if path == self.field] or labels or [*readers]
        if len(meant) > 1:
            names = [path[-1] if isinstance(path[-1], str) else None for path in meant]
            raise several_heads(self.name, names)
        return readers[meant[0]]

    def _candidates(self, outputs: list[Output]) -> list[tuple[Output, int]]:
        if "logits" in self.given:
            kinds = [one.kind for one in outputs if one.kind]
            ignored = [one.ignore_index for one in outputs if one.ignore_index != -100]
            values, index = self.given["logits"].detach(), next(iter(ignored), -100)
            return [(Output(values, kind, "step", ignore_index=index), 0) for kind in kinds or [""]]
        origins = [one.origin for one in outputs]
        found = [(one, origins[:place].count(one.origin)) for place, one in enumerate(outputs)]
        # With deep supervision, the largest term is the one at full resolution.
        return sorted(found, key=lambda pair: -pair[0].values.numel() * (pair[0].origin == "loss"))

    def _of_output(
        self, output: Output, place: int, named: bool, several: bool
    ) -> PartsReader | None:
        index = self.ignore_index if output.ignore_index == -100 else output.ignore_index

        def reader(layout: Layout, path: Path | None, loss: bool, field: bool) -> PartsReader:
            plain = PartsReader(layout, output.origin, place, path, loss, field, None, index)
            return plain if path is None else self._with_unknown(plain, path)

        if "labels" in self.given:
            layout = self._layout(output, self.given["labels"])
            return reader(layout, None, False, False) if layout else None
        fields, used = list(self._fields(output)), output.target
        if named and not (fields := [one for one in fields if one.path[-1:] == (self.name,)]):
            return None
        if used is None:
            field = self._chosen(fields)
            return reader(field.layout, field.path, False, True) if field else None
        alike = [one for one in fields if one.values.numel() == used.numel()]
        if field := self._chosen([one for one in alike if _agrees(used, one, index)], used):
            numbers = isinstance(field.layout.task, Regression)
            return reader(field.layout, field.path, not numbers, True)
        if named:
            return None
        if "ids" not in self.given and any(_is_reordered(used, one.values) for one in alike):
            raise untraceable("Rows are reordered on their way to the loss", "training_step")
        whole = any(isinstance(one.layout.task, MultiLabel | Regression) for one in alike)
        if whole and "ids" not in self.given:
            raise RecordingError(
                "The loss's targets are not those of the batch. Samples that are mixed, as by "
                "mixup, can only be checked with one class each. If the targets are only "
                f"encoded otherwise, say which are meant. {_NAME_LABELS}"
            )
        if alike:  # such as masks that the step crops, or tags that it renumbers
            if "ids" not in self.given:
                tags = isinstance(alike[-1].layout.task, Tokens)
                (refuse_moved_tags if tags else refuse_mixed_masks)(used, alike[-1].values, index)
            return reader(alike[-1].layout, alike[-1].path, True, False)
        if several and any(_is_column(used, one) for _, one in tensors(self.batch)):
            return None  # a term for each output, of which the head has all
        layout = self._layout(output, used)
        return reader(layout, None, True, False) if layout else None

    def _with_unknown(self, reader: PartsReader, field: Path) -> PartsReader:
        """How the batch marks padding and cells without a label."""
        layout, fields = reader.layout, dict(tensors(self.batch))
        values = _plain(fields[field])
        if isinstance(layout.task, Pixels):
            binary = (layout.axis is None or layout.task.width == 2) and reader.ignore_index != 255
            in_bytes = not (values == 1).any() or not from_bytes(values).equal(values)
            return replace(reader, in_bytes=binary and in_bytes)
        if (mask := self._mask(field)) is None:
            return reader
        known = _plain(fields[mask]) == 1
        if isinstance(layout.task, MultiLabel) and values[known].mean() > _ALIKE:
            return reader
        return replace(reader, mask=mask, filler=next(iter(values[~known].tolist()), 0.0))

    def _layout(self, output: Output, target: Tensor) -> Layout | None:
        fits = target.shape[:1] == (self.samples,)
        layout = layout_of(output, target, self.wanted) if fits else None
        return layout if layout and self.width in (None, layout.task.width) else None

    def _fields(self, output: Output) -> Iterator[_Field]:
        for path, values in tensors(self.batch):
            if (layout := self._layout(output, values)) is None:
                continue
            numbers = layout.axis is not None and not layout.one_hot
            beyond = values[values.float() >= layout.task.width] if numbers else values[:0]
            if len(beyond.unique()) < 2 and not _NOT_TARGETS.intersection(path):
                yield _Field(path, values, layout)

    def _chosen(self, fields: list[_Field], used: Tensor | None = None) -> _Field | None:
        preferences = (
            lambda one: one.path == self.field,
            lambda one: one.path[-1:] == (self.name,),
            lambda one: used is not None and _plain(one.values).equal(_plain(used)),
            lambda one: any(map(is_label_name, one.path[-1:])),
            lambda one: one.path not in ((0,), ("image",)),
            lambda one: all(self._mask(other.path) != one.path for other in fields),
            lambda one: one.values.is_floating_point() == isinstance(one.layout.task, Regression),
        )
        for preferred in preferences:
            fields = list(filter(preferred, fields)) or fields
        if len(fields) > 1 and used is None:
            raise RecordingError(
                f"The batch has {len(fields)} fields that could be the targets. {_NAME_LABELS}"
            )
        return fields[0] if fields else None

    def _mask(self, field: Path) -> Path | None:
        """Another field of 0 and 1, under whose zeros the targets are only a filler."""
        fields = dict(tensors(self.batch))
        target = _plain(fields[field])
        for path, values in fields.items():
            if path in (field, (0,)) or values.shape != fields[field].shape or values.is_complex():
                continue
            mask = _plain(values)
            binary = ((mask == 0) | (mask == 1)).all() and mask.any() and not mask.equal(target)
            # Zeros hide fillers only, so the targets outside them are of more than one kind.
            if binary and len(target[mask == 0].unique()) < 2 <= len(target[mask == 1].unique()):
                return path
        return None

    def _holds_labels(self, reader: PartsReader, target: Tensor) -> bool:
        task = reader.layout.task
        if self.wanted != "auto":
            return True
        if isinstance(task, Tokens):
            refuse_language_model(target, task.width, self.batch, reader.field)
        if is_reconstruction(target, self.batch):
            return False
        if isinstance(task, Pixels) and reader.layout.axis is None and reader.field is not None:
            refuse_tags_of_tokens(self.batch, reader.field)
        if isinstance(task, Regression) and reader.origin != "loss":
            # A hand-written loss on two classes may square something too.
            return len(target.unique()) > min(2, len(target) - 1) or bool((target % 1).any())
        if isinstance(task, MultiLabel | Pixels) and reader.layout.axis is None:
            known = target[(target >= 0) & (target <= 1)].float()
            soft = (known % 1 > 0).float().mean() > (0.5 if isinstance(task, Pixels) else 0)
            if soft and not smoothing_of(known, known) and len(known.unique()) > 2:
                raise soft_targets(task.name)
        return True


def soft_targets(task: str = MultiLabel.name) -> RecordingError:
    return RecordingError(
        "The targets lie between 0 and 1, so they could be soft labels or numbers. Say which with "
        f'CRTCallback(task="{task}"), which reads those above 0.5 as given, or with '
        'task="regression". If each sample has one class, return the class numbers:'
        + return_hint("labels").rstrip()
    )


def _plain(values: Tensor) -> Tensor:
    return values.detach().flatten().cpu().float().nan_to_num(-1)


def _agrees(used: Tensor, field: _Field, ignore_index: int) -> bool:
    """Whether the loss's targets are the field's, smoothed or scaled as the task allows."""
    given, seen = (one.detach().cpu().float().flatten() for one in (field.values, used))
    if isinstance(field.layout.task, Regression):
        columns = (one.view(len(field.values), -1).T for one in (given, seen))
        return all(map(_rises_with, *columns))
    known = (given >= 0) & (seen != ignore_index)
    if field.layout.axis is not None:
        return given[known].equal(seen[known])
    known &= given <= 1
    pairs = torch.stack([given[known], seen[known]]).unique(dim=1)
    same = (pairs[0] > 0.5).equal(pairs[1] > 0.5) and pairs.shape[1] == len(pairs[0].unique())
    return same and bool(known.all() or (given[known] > 0.5).any())  # not a mask of 0 and 255


def _rises_with(given: Tensor, seen: Tensor) -> bool:
    known = given.isfinite()
    given, order = given[known].sort()
    steps = seen[known][order].diff()
    tolerance = 0.01 * seen[known].abs().max() if known.any() else 0  # for half precision
    return bool((steps >= -tolerance).all() and (steps.any() or not given.diff().any()))


def _is_column(used: Tensor, field: Tensor) -> bool:
    if field.ndim != 2 or len(field) != used.numel():
        return False
    return any(_plain(column).equal(_plain(used)) for column in field.T)


def _is_reordered(used: Tensor, field: Tensor) -> bool:
    one, other = (_plain(values).view(len(field), -1) for values in (used, field))
    return len(field) > 2 and one.unique(dim=0).equal(other.unique(dim=0))
