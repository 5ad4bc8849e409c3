"""Whose rows a validation or test loader gives, whatever their task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._capture.identity import describe, holds_other_inputs, is_reordered
from lightning_symnoise._capture.indices import EvaluationRows, unnumbered
from lightning_symnoise._capture.messages import untraceable
from lightning_symnoise._datasets import class_names, part_names, resolve, row_sums
from lightning_symnoise._maths import TopK
from lightning_symnoise._state import CallbackState, EpochPredictions, Ids, SplitRecord
from lightning_symnoise._tasks import TASKS


class Part(NamedTuple):
    """One process's share of a pass.

    Attributes:
        outputs_unconfirmed: Whether nothing but their place says that the outputs are logits.
        maybe_probabilities: Whether a single output may have been through a sigmoid.
        other_inputs: Whether the rows hold something else than those of the earlier record.
    """

    visits: EpochPredictions
    top_k: TopK
    outputs_unconfirmed: bool
    maybe_probabilities: bool
    other_inputs: bool


class LoaderRows:
    """Built from a loader's first step, which is the only one whose values are read."""

    num_classes: int
    wants_heads = wants_parts = False

    def __init__(self, trainer: Trainer, key: tuple[str, int]) -> None:
        self._trainer, self._key, self.tap = trainer, key, EvaluationRows(trainer, key[1])
        self._reason = self.tap.obstacle or unnumbered(self.tap.rows())
        self._first_rows = [] if self._reason else [int(row) for row in self.tap.rows()]

    def empty_record(self) -> SplitRecord:
        record = SplitRecord.empty(self._source, self._known_ids, self.num_classes, self._names)
        return replace(record, training_data=self._training_data)

    def _rows(self) -> list[int]:
        return self.tap.rows() if self._traced else []

    def _identify(
        self,
        run: CallbackState,
        given: Mapping[str, Any],
        batch: Any,
        labels: Tensor,
        own: Ids | None,
        kind: str = "classes",
    ) -> None:
        rows, reason = self._first_rows, self._reason
        sums = row_sums(batch, len(rows)) if rows else torch.empty(0, 0)
        if len(rows) == len(labels) and is_reordered(self.tap.loader, rows, sums, labels):
            reason = "Rows are reordered between the sampler and the predictions"
        if reason is not None and own is None:
            raise untraceable(reason, "the step")
        self._traced = reason is None
        naming = f"{self.num_classes} {kind} by {type(own).__name__}"
        self._known_ids: Ids = [] if isinstance(own, list) else torch.empty(0).long()
        self._names, ids = None, None
        dataset = getattr(self.tap.loader, "dataset", self.tap.loader)
        if rows:
            dataset, ids = resolve(dataset)
            naming = f"{naming} of {len(dataset)}"
            self._names = class_names(dataset, self.num_classes)
            if kind in TASKS:
                self._names = part_names(dataset, self._trainer.lightning_module, self.num_classes)
            if own is None or (isinstance(own, Tensor) and torch.isin(own.cpu(), ids[rows]).all()):
                self._known_ids = ids
        nodes = own is not None and "ids" not in given
        self._source = replace(describe(naming, ids, rows, sums), nodes=nodes)
        trained = getattr(self._trainer.train_dataloader, "dataset", None)
        if isinstance(trained, torch.utils.data.Subset):
            trained = resolve(trained)[0]
        self._training_data = dataset is trained
        earlier = run.held_out.get(self._key)
        self._other_inputs = (
            isinstance(earlier, SplitRecord)
            and bool(rows)
            and earlier.source.digest == self._source.digest
            and holds_other_inputs(self.tap.loader, earlier.source, self._source)
        )
