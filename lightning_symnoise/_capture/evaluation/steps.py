"""Turn the steps of one validation or test loader into predictions of known rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._capture.buffer import EpochBuffer
from lightning_symnoise._capture.evaluation.hook import StepOutputs
from lightning_symnoise._capture.identity import describe, holds_other_inputs, is_reordered
from lightning_symnoise._capture.indices import EvaluationRows, unnumbered
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.messages import miscounted, return_hint, untraceable
from lightning_symnoise._capture.reader import StepReader, own_ids, same_logits
from lightning_symnoise._capture.shapes import class_labels
from lightning_symnoise._datasets import class_names, resolve, row_sums
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import TopK
from lightning_symnoise._scoring import TOP_K
from lightning_symnoise._state import CallbackState, EpochPredictions, Ids, SplitRecord

_NAME_BOTH = "End the step with" + return_hint("logits", "labels").rstrip()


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


class LoaderRecorder:
    """Built from a loader's first step, which is the only one whose values are read."""

    def __init__(
        self,
        trainer: Trainer,
        run: CallbackState,
        key: tuple[str, int],
        captured: StepOutputs,
        given: Mapping[str, Any],
        batch: Any,
    ) -> None:
        self.tap = EvaluationRows(trainer, key[1])
        reason = self.tap.obstacle or unnumbered(self.tap.rows())
        rows = [] if reason else [int(row) for row in self.tap.rows()]
        self._first_ids = own_ids(given["ids"]) if "ids" in given else None
        self._trained_classes = run.history and run.history.num_classes
        self._width: int | None = None
        self._from_shares = self._unconfirmed = self._one_share = False
        if "logits" not in given:
            self._choose(captured, given, run.alters_labels)
        self._reader = StepReader.plan(*self._completed(captured, given), batch)
        logits, target = self._reader.read(*self._completed(captured, given), batch)
        self._outputs, self.num_classes = logits.shape[1], max(2, logits.shape[1])
        self._buffer: EpochBuffer | None = None

        sums = row_sums(batch, len(rows)) if rows else torch.empty(0, 0)
        labels = class_labels(target, self.num_classes, self._reader.ignore_index)
        if len(rows) == len(labels) and is_reordered(self.tap.loader, rows, sums, labels):
            reason = "Rows are reordered between the sampler and the predictions"
        if reason is not None and self._first_ids is None:
            raise untraceable(reason, "the step")
        self._traced = reason is None
        self._identify(trainer, rows, sums)
        earlier = run.held_out.get(key)
        self._other_inputs = (
            isinstance(earlier, SplitRecord)
            and bool(rows)
            and earlier.source.digest == self._source.digest
            and holds_other_inputs(self.tap.loader, earlier.source, self._source)
        )

    def record(self, captured: StepOutputs, given: Mapping[str, Any], batch: Any) -> None:
        logits, target = self._reader.read(*self._completed(captured, given), batch)
        rows = self.tap.rows() if self._traced else []
        ids = None if self._first_ids is None else own_ids(given["ids"])
        samples = len(rows if ids is None else ids)
        if samples != len(logits):
            raise miscounted(samples, len(logits))
        if self._buffer is None:
            self._buffer = EpochBuffer(self._outputs, self._reader.ignore_index, TOP_K)
        self._buffer.append(logits, target, rows if len(rows) == samples else [-1] * samples, ids)

    def finish_pass(self) -> Part | None:
        buffer, self._buffer = self._buffer, None
        if buffer is None:
            return None
        try:
            visits = buffer.visits()
        except RecordingError:  # its advice is for training
            raise RecordingError(
                f"Some labels are not whole numbers below {self.num_classes}, the number of "
                f"classes. Give class numbers, with -100 if unlabelled. {_NAME_BOTH}"
            ) from None
        other, self._other_inputs = self._other_inputs, False
        return Part(visits, buffer.top_k(), self._unconfirmed, self._one_share, other)

    def empty_record(self) -> SplitRecord:
        record = SplitRecord.empty(self._source, self._known_ids, self.num_classes, self._names)
        return replace(record, training_data=self._training_data)

    def _choose(self, captured: StepOutputs, given: Mapping[str, Any], alters_labels: bool) -> None:
        """Take the logits from a network's output, unless a loss shows that they are others."""
        calls = self._fitting(captured.calls)
        outputs = [one for one in captured.outputs if self._fits(one.shape[1])]
        alike = [one for one in outputs if one.shape[1] == outputs[-1].shape[1]]
        output = alike[0] if len(alike) == 1 else None
        if output is not None and _are_shares(output):
            self._from_shares, output = True, _log(output)
        if calls:
            agrees = output is not None and any(same_logits(c.logits, output) for c in calls)
            masked = output is not None and all(
                _width(c) == output.shape[1] and c.logits.numel() < output.numel() for c in calls
            )
            if not agrees and not masked:
                if len(calls) > 1 and "labels" not in given:
                    raise RecordingError(f"The step has {len(calls)} losses. {_NAME_BOTH}")
                return
        elif output is None:
            wanted = f" for {self._trained_classes} classes" if self._trained_classes else ""
            raise RecordingError(
                f"No classification loss of torch's was seen in the step, and {len(alike)} outputs "
                f"of its networks could be logits{wanted}. {_NAME_BOTH}"
            )
        elif alters_labels and "labels" not in given:
            raise RecordingError(
                "Training changes the batch's labels before its loss, and no loss was seen here "
                f"that shows how. {_NAME_BOTH}"
            )
        assert output is not None
        self._width = output.shape[1]
        self._unconfirmed = not calls and not self._trained_classes
        self._one_share = self._width == 1 and not (calls and agrees)

    def _fits(self, width: int) -> bool:
        return self._trained_classes in (None, max(2, width))

    def _fitting(self, calls: list[LossCall]) -> list[LossCall]:
        return [call for call in calls if self._fits(_width(call))]

    def _completed(
        self, captured: StepOutputs, given: Mapping[str, Any]
    ) -> tuple[list[LossCall], Mapping[str, Any]]:
        """The step as if it had returned the chosen output itself."""
        calls = captured.calls if "logits" in given else self._fitting(captured.calls)
        if self._width is None:
            return calls, given
        found = [one for one in captured.outputs if one.shape[1] == self._width]
        if len(found) != 1:
            raise RecordingError(f"A later step gave {len(found)} sets of logits. {_NAME_BOTH}")
        return calls, {"logits": _log(found[0]) if self._from_shares else found[0], **given}

    def _identify(self, trainer: Trainer, rows: list[int], sums: Tensor) -> None:
        own = self._first_ids
        naming = f"{self.num_classes} classes by {type(own).__name__}"
        self._known_ids: Ids = [] if isinstance(own, list) else torch.empty(0).long()
        self._names, ids = None, None
        dataset = getattr(self.tap.loader, "dataset", self.tap.loader)
        if rows:
            dataset, ids = resolve(dataset)
            naming, self._names = (
                f"{naming} of {len(dataset)}",
                class_names(dataset, self.num_classes),
            )
            if own is None or (isinstance(own, Tensor) and torch.isin(own.cpu(), ids[rows]).all()):
                self._known_ids = ids
        self._source = describe(naming, ids, rows, sums)
        trained = getattr(trainer.train_dataloader, "dataset", None)
        if isinstance(trained, torch.utils.data.Subset):
            trained = resolve(trained)[0]
        self._training_data = dataset is trained


def _width(call: LossCall) -> int:
    return call.logits.numel() // max(1, call.target.numel())


def _are_shares(output: Tensor) -> bool:
    sums = output.float().sum(1)
    return output.shape[1] > 1 and bool((output >= 0).all() and ((sums - 1).abs() < 0.01).all())


def _log(shares: Tensor) -> Tensor:
    return shares.float().clamp(min=1e-30).log()
