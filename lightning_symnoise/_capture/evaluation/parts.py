"""Turn the steps of a validation or test loader whose targets have parts into visits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer

from lightning_symnoise._capture.evaluation.hook import StepOutputs
from lightning_symnoise._capture.evaluation.loaders import LoaderRows, Part
from lightning_symnoise._capture.parts.buffer import UnitBuffer
from lightning_symnoise._capture.parts.planning import PartsPlanner
from lightning_symnoise._capture.parts.steps import batch_size, record_parts, unfit
from lightning_symnoise._capture.reader import own_ids
from lightning_symnoise._maths import TopK
from lightning_symnoise._state import CallbackState, SplitRecord, UnitMeans


class PartsLoaderRecorder(LoaderRows):
    def __init__(
        self,
        trainer: Trainer,
        run: CallbackState,
        key: tuple[str, int],
        name: str,
        task: str,
        captured: StepOutputs,
        given: Mapping[str, Any],
        batch: Any,
    ) -> None:
        super().__init__(trainer, key)
        trained = run.history.task if run.history else None
        task, width = (trained.name, trained.width) if trained else (task, None)
        samples = batch_size(self._first_rows, given, batch)
        known = width, run.label_field, run.ignore_index
        # With no task to go by, only a loss tells what a network's output is.
        outputs = [one for one in captured.parts if task != "auto" or one.kind]
        reader = PartsPlanner(name, task, given, batch, samples, *known).reader(outputs)
        if reader is None:
            raise unfit(task, outputs)
        self._reader, self._buffer = reader, UnitBuffer(reader.layout.task, reader.ignore_index)
        self.num_classes, self.wants_parts = self._buffer.num_classes, reader.origin == "network"
        ids = own_ids(given["ids"]) if "ids" in given else None
        self._identify(run, given, batch, torch.zeros(samples), ids, reader.layout.task.name)

    def record(self, captured: StepOutputs, given: Mapping[str, Any], batch: Any) -> None:
        record_parts(self._buffer, self._reader, captured.parts, given, batch, self._rows())

    def finish_pass(self) -> Part | None:
        if not len(self._buffer):
            return None
        visits, other, self._other_inputs = self._buffer.visits(), self._other_inputs, False
        self._buffer.clear()
        # The record follows the rows by their one class, which is predicted wherever all is finite.
        finite = torch.where(visits.best_other < 0, torch.nan, 1.0)[:, None]
        top_k = TopK(torch.zeros_like(finite, dtype=torch.int32), finite)
        return Part(visits, top_k, False, False, other)

    def empty_record(self) -> SplitRecord:
        units = UnitMeans.empty(self._buffer.task, len(self._known_ids))
        return replace(super().empty_record(), units=units)
