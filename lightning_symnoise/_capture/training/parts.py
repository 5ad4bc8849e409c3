"""Turn training steps whose targets have parts into visits."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._capture.identity import is_reordered
from lightning_symnoise._capture.indices import IndexTap, current_rows, obstacle
from lightning_symnoise._capture.messages import untraceable
from lightning_symnoise._capture.outputs import Output
from lightning_symnoise._capture.parts.buffer import UnitBuffer
from lightning_symnoise._capture.parts.planning import PartsPlanner
from lightning_symnoise._capture.parts.reader import PartsReader
from lightning_symnoise._capture.parts.steps import batch_size, record_parts, unfit
from lightning_symnoise._capture.reader import own_ids
from lightning_symnoise._datasets import row_sums
from lightning_symnoise._state import EpochPredictions


class PartsRecorder:
    """As `StepRecorder`, and built from the first step too."""

    def __init__(
        self, tap: IndexTap, reader: PartsReader, given: Mapping[str, Any], batch: Any
    ) -> None:
        self._tap, self.reader, reason = tap, reader, obstacle(tap)
        self.buffer = UnitBuffer(reader.layout.task, reader.ignore_index)
        self.first_ids = own_ids(given["ids"]) if "ids" in given else None
        self.wants_heads = reader.origin == "head"
        rows = [] if reason else current_rows(tap)
        none = torch.zeros(len(rows))
        if rows and is_reordered(tap.loader, rows, row_sums(batch, len(rows)), none):
            reason = "Rows are reordered between the sampler and the loss"
        if reason is not None and self.first_ids is None:
            raise untraceable(reason, "training_step")
        self._traced = reason is None

    @staticmethod
    def find(
        tap: IndexTap,
        name: str,
        task: str,
        outputs: list[Output],
        given: Mapping[str, Any],
        batch: Any,
    ) -> "PartsRecorder | None":
        """None if ``task`` is "auto" and the step has none of them."""
        samples = batch_size([] if obstacle(tap) else current_rows(tap), given, batch)
        reader = PartsPlanner(name, task, given, batch, samples).reader(outputs)
        if reader is None and task != "auto":
            raise unfit(task, outputs)
        return PartsRecorder(tap, reader, given, batch) if reader else None

    def record(self, outputs: list[Output], given: Mapping[str, Any], batch: Any) -> int:
        rows = current_rows(self._tap) if self._traced else []
        return record_parts(self.buffer, self.reader, outputs, given, batch, rows)

    def so_far(self) -> EpochPredictions | None:
        return self.buffer.visits() if len(self.buffer) else None

    def finish_epoch(self, seen: Tensor, keep_features: Any) -> EpochPredictions | None:
        visits = self.so_far()
        self.buffer.clear()
        return visits
