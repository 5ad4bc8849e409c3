"""The datasets behind a run's reports, which give those their samples and the user's ids."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from PIL import Image
from torch import Tensor

from lightning_symnoise._builders.origins import Origin, describe_ids, digest_of
from lightning_symnoise._builders.part_samples import predicted_masks
from lightning_symnoise._capture import Mailbox, MaskPredictor, preserve_rng
from lightning_symnoise._compat import active_loop, is_spawned, loaders_of
from lightning_symnoise._datasets import Path, reference_rows, row_ids
from lightning_symnoise._errors import RecordingError, only_warn
from lightning_symnoise._report import AnyReport, BaseReport, suspects
from lightning_symnoise._review import PAGE_ROWS, example_rows, other_lists, spot_check
from lightning_symnoise._samples import (
    DatasetInspector,
    Fields,
    Masks,
    Sentence,
    Text,
    Thumbnail,
    Viewable,
    dataset_content,
    find_tokenizer,
    for_task,
    viewables,
)
from lightning_symnoise._state import CallbackState, Ids, RowIndex, SplitRecord, ids_to_array
from lightning_symnoise._tasks import Pixels, Tokens

Key = tuple[str, int]
TRAIN: Key = ("train", 0)


@dataclass
class _Entry:
    """A dataset, or None where a loader has none, and the ids that were read from it.

    ``origins`` has the latest with its labels, by whether it was allowed to load samples.
    """

    dataset: Any
    inspector: DatasetInspector
    collate: Any
    ids: dict[int, Any] = field(default_factory=dict)
    origins: dict[bool, tuple[Tensor, Origin]] = field(default_factory=dict)


class _Model(NamedTuple):
    trainer: Trainer
    label_field: Path | None
    ignore_index: int


class SampleProvider:
    """Refers to the user's datasets, which neither a pickle nor a copy of it takes along.

    Args:
        samples: From a training row's id to what it holds.
        ids: The name of a field, or the training rows' ids.
    """

    def __init__(self, samples: Callable[[Any], Any] | None, ids: Any) -> None:
        if samples is not None and not callable(samples):
            raise TypeError(
                f"samples must be a function of a row's id, not a {type(samples).__name__}. For a "
                "list or a dataset, pass samples=data.__getitem__."
            )
        if not (ids is None or isinstance(ids, str)):
            if not hasattr(ids, "__len__"):
                raise TypeError(f"ids must be a field's name or one id a row, not {ids!r}.")
            ids = row_ids(ids, len(ids))
        self._samples, self._ids = samples, ids
        self._entries: dict[Key, _Entry] = {}
        self._mailbox = Mailbox()
        self._sent: dict[Key, dict[str, Any]] = {}
        self._stored: dict[Key, Origin] = {}
        self._model: _Model | None = None

    def note(self, trainer: Trainer, split: str) -> None:
        """Remember the datasets of the loop that is running."""
        loaders = loaders_of(active_loop(trainer))
        for number, loader in enumerate(loaders):
            known = self._entries.get((split, number))
            alone = split != "train" or len(loaders) == 1
            dataset = getattr(loader, "dataset", None) if alone else None
            if known is None or known.dataset is not dataset:
                self._collect()  # or older mail would displace this later
                collate = getattr(loader, "collate_fn", None)
                self._entries[split, number] = _Entry(dataset, DatasetInspector(dataset), collate)

    def note_model(self, trainer: Trainer, run: CallbackState) -> None:
        """Only tokens and pixels need it to be shown, so no other run's model is held on to."""
        records = [one for one in run.held_out.values() if isinstance(one, SplitRecord)]
        tasks = [run.history and run.history.task, *(r.units.task for r in records if r.units)]
        if any(isinstance(task, Pixels | Tokens) for task in tasks):
            self._model = _Model(trainer, run.label_field, run.ignore_index)

    def clear(self) -> None:
        """For when the records are replaced by others, which may be of other data."""
        self._entries, self._stored = {}, {}

    def state(self, rows: Mapping[Key, tuple[RowIndex, Tensor]]) -> list[Any]:
        """For a checkpoint, of each loader's rows and labels. Training may go on after this."""
        origins = dict(self._stored)
        with only_warn("The checkpoint does not say which rows it is on"):
            for key, (index, labels) in rows.items():
                if key in self._entries:
                    origins[key] = self._origin(key, index.ids, labels, index.positions, False)
        return [(*key, origin.state()) for key, origin in origins.items()]

    def load_state(self, state: Iterable[Any]) -> None:
        self._stored = {(split, number): Origin.from_state(one) for split, number, one in state}

    def attach_split(
        self, report: BaseReport, run: CallbackState, key: Key, interrupted: bool
    ) -> BaseReport:
        """`attach`, for the report of one of a run's loaders."""
        record = run.held_out.get(key)
        if not isinstance(record, SplitRecord):
            return self.attach(
                report, key, run.usable_history().row_index.positions, True, interrupted
            )
        alike = record.training_data or run.history is None or isinstance(report.ids, list)
        return self.attach(report, key, record.row_index.positions, alike, interrupted)

    def attach(
        self,
        report: AnyReport,
        key: Key = TRAIN,
        positions: Tensor | None = None,
        training_ids: bool = True,
        interrupted: bool = False,
    ) -> AnyReport:
        """The report with its samples and the user's ids.

        Args:
            positions: Each row's place in the dataset, -1 if unknown. By default, its own.
            training_ids: Whether an id means here what it does in the training set.
            interrupted: Whether to leave the report as it is if that saves waiting for ids.
        """
        if interrupted and isinstance(self._ids, str):
            known = self._entries.get(key)
            if known is None or not known.ids:
                return report
        self._collect()
        entry, sent = self._entries.get(key), self._sent.get(key)
        places = torch.arange(len(report)) if positions is None else positions
        fetch: Callable[[int], Any] | None = None
        stored = self._stored.get(key)
        if entry is None and sent is not None and sent["labels"].equal(report.labels):
            origin = Origin.from_state(sent["origin"])
            fetch = lambda row: _unpacked(sent["samples"].get(row))  # noqa: E731
        elif entry is None and stored is not None and stored.fits(report.ids):
            origin = stored
        else:
            origin = self._origin(key, report.ids, report.labels, places, not interrupted)
            if (read := self._readable(key, places)) is not None:
                fetch = self._from_dataset(report, read, places)
        report = origin.given_to(report)
        renamed = key != TRAIN and self._ids is not None and not isinstance(self._ids, str)
        if self._samples is _left_behind:
            fetch = None if training_ids else fetch
        elif self._samples is not None and training_ids and not renamed:
            own, given = replace(report, _samples=fetch), _by_id(self._samples, report.ids)
            fetch = for_task(own, given, self._tokenizer(report, entry))
        return replace(report, _samples=fetch)

    def send_to_main(self, trainer: Trainer, report_of: Callable[[Key], BaseReport]) -> None:
        """From a spawned process, whose datasets the user's process never sees."""
        if not is_spawned(trainer) or trainer.local_rank != 0:
            return
        with only_warn("The suspects' samples could not be handed back to the main process"):
            for key in list(self._entries):
                try:
                    report = report_of(key)
                except RecordingError:  # the user hears why on asking for this report
                    continue
                listed = suspects(report)[:PAGE_ROWS].tolist()
                rows = [*listed, *spot_check(report).tolist()]
                rows += [row for one in other_lists(report, PAGE_ROWS).values() for row in one]
                rows += example_rows(report, listed, rows, PAGE_ROWS)
                found = zip(rows, viewables(report._samples, rows), strict=True)
                self._sent[key] = {
                    "labels": report.labels,
                    "origin": Origin("", report.ids, report._data, report._content).state(),
                    "samples": {row: _packed(shown) for row, shown in found},
                }
            self._mailbox.post({"reports": self._sent})

    def __getstate__(self) -> dict[str, Any]:
        self._collect()  # before the next spawned process writes over it
        samples = None if self._samples is None else _left_behind
        if isinstance(self._samples, FunctionType):  # any other callable may hold the data
            with suppress(pickle.PicklingError, AttributeError):  # a lambda or a local function
                pickle.dumps(self._samples)
                samples = self._samples
        ids = self._ids.numpy() if isinstance(self._ids, Tensor) else self._ids
        return {"samples": samples, "ids": ids, "mailbox": self._mailbox}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SampleProvider.__init__(self, state["samples"], state["ids"])
        self._mailbox = state["mailbox"]

    def __deepcopy__(self, memo: dict[int, Any]) -> "SampleProvider":
        return SampleProvider(self._samples, self._ids)

    def _from_dataset(
        self, report: BaseReport, entry: _Entry, places: Tensor
    ) -> Callable[[int], Any] | None:
        task, model, read = report._parts and report._parts.task, self._model, entry.inspector
        if isinstance(task, Tokens):
            tokenizer = self._tokenizer(report, entry)
            return for_task(report, lambda row: read.fields(int(places[row])), tokenizer)
        if isinstance(task, Pixels) and model is not None and entry.collate is not None:
            predict = MaskPredictor(model.trainer, entry.collate, task, model.label_field)
            return predicted_masks(
                report, predict, lambda row: read.item(int(places[row])), model.ignore_index
            )
        return lambda row: read.sample(int(places[row]))

    def _tokenizer(self, report: BaseReport, entry: _Entry | None) -> Any:
        if report.task != Tokens.name or entry is None or self._model is None:
            return None
        trainer = self._model.trainer
        others = vars(trainer)["datamodule"], trainer.lightning_module
        return find_tokenizer(entry.dataset, entry.collate) or find_tokenizer(*others)

    def _collect(self) -> None:
        if (message := self._mailbox.collect()) is not None:
            self._sent, self._entries = self._sent | message["reports"], {}

    def _origin(self, key: Key, usual: Ids, labels: Tensor, places: Tensor, load: bool) -> Origin:
        entry, ids = self._readable(key, places), usual
        if entry is not None and load in entry.origins:
            before, origin = entry.origins[load]
            if before.equal(labels) and origin.fits(usual):
                return origin
        with only_warn("The report keeps its usual ids, as ids= could not be used"):
            ids = _distinct(self._named(usual, key, entry, places), usual)
        data: dict[str, Any] = {} if ids is usual else {"ids": "own"}
        if ids is not usual and isinstance(self._ids, str):
            data["id_field"] = self._ids
        origin = Origin(digest_of(usual), None if ids is usual else ids, data, None)
        if entry is None:
            return origin
        content = dataset_content(
            entry.inspector, places.numpy(), reference_rows(ids, labels), load
        )
        if content is not None:
            for _, earlier in entry.origins.values():
                if earlier.content is not None and earlier.recorded == origin.recorded:
                    content.keys = np.where(content.keys == 0, earlier.content.keys, content.keys)
            content.read_all_if_quick()
        data = data or describe_ids(entry.dataset, usual, places, load)
        entry.origins[load] = labels.clone(), replace(origin, data=data, content=content)
        return entry.origins[load][1]

    def _readable(self, key: Key, places: Tensor) -> _Entry | None:
        entry = self._entries.get(key)
        return None if entry is None or entry.dataset is None or places.min() < 0 else entry

    def _named(self, usual: Ids, key: Key, entry: _Entry | None, places: Tensor) -> Ids:
        given = self._ids
        if isinstance(given, str):
            if entry is None:
                raise ValueError("The rows' dataset is not at hand")
            unread = list(set(places.tolist()) - entry.ids.keys())
            entry.ids.update(zip(unread, entry.inspector.ids(unread, given), strict=True))
            return row_ids([entry.ids[place] for place in places.tolist()], len(usual))
        if given is None or key != TRAIN:
            return usual
        if len(given) == len(usual):
            return given
        if isinstance(usual, Tensor) and 0 <= usual.min() <= usual.max() < len(given):
            return given[usual] if isinstance(given, Tensor) else [given[i] for i in usual.tolist()]
        raise ValueError(f"There are {len(given):,} ids for {len(usual):,} rows")


def _distinct(ids: Ids, usual: Ids) -> Ids:
    """Fixes find their rows by id. Only a row that a Subset repeats may repeat its id."""
    if ids is not usual:
        ours, theirs = (len(np.unique(ids_to_array(one))) for one in (usual, ids))
        if theirs < ours:
            raise ValueError(f"{ours:,} rows have only {theirs:,} different ids")
    return ids


def _left_behind(_: Any) -> None:
    """Stands in for a function that was not pickled, so that no other samples take its place."""


def _by_id(samples: Callable[[Any], Any], ids: Ids) -> Callable[[int], Any]:
    def fetch(row: int) -> Any:
        cells = [cell.cell_contents for cell in getattr(samples, "__closure__", None) or ()]
        with preserve_rng(samples, cells):
            return samples(ids[row] if isinstance(ids, list) else int(ids[row]))

    return fetch


def _packed(shown: Viewable | None) -> Any:
    """As tensors and plain types, which is all that the mailbox takes."""
    if isinstance(shown, Sentence):
        return vars(shown)
    if isinstance(shown, Masks):
        arrays = {k: torch.tensor(v) for k, v in vars(shown).items() if isinstance(v, np.ndarray)}
        return vars(shown) | arrays | {k: _packed(vars(shown)[k]) for k in ("image", "sample")}
    if isinstance(shown, Fields):
        return shown.values, _packed(shown.thumbnail), _packed(shown.text)
    if isinstance(shown, Thumbnail):
        return torch.from_numpy(np.array(shown.image))
    return shown and shown.text


def _unpacked(packed: Any) -> Any:
    if isinstance(packed, dict) and "words" in packed:
        return Sentence(**packed)
    if isinstance(packed, dict):
        arrays: Any = {k: one.numpy() for k, one in packed.items() if isinstance(one, Tensor)}
        samples: Any = {k: _unpacked(packed[k]) for k in ("image", "sample")}
        return Masks(**{**packed, **arrays, **samples})
    if isinstance(packed, tuple):
        return Fields(packed[0], _unpacked(packed[1]), _unpacked(packed[2]))
    if isinstance(packed, Tensor):
        return Thumbnail(Image.fromarray(packed.numpy()))
    return None if packed is None else Text(packed)
