"""Turn training steps into visits: from their own forward pass, or by a sweep after them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._capture.buffer import EpochBuffer
from lightning_symnoise._capture.identity import is_relabelling, is_reordered
from lightning_symnoise._capture.indices import IndexTap, current_rows, obstacle
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.messages import (
    ONE_CLASS_A_SAMPLE,
    SWEEP_FUNCTION,
    miscounted,
    return_hint,
    untraceable,
)
from lightning_symnoise._capture.reader import StepReader, own_ids
from lightning_symnoise._capture.shapes import NOT_A_CLASS, check_labels, class_labels
from lightning_symnoise._capture.training.sweep import DatasetPredictor, Predict
from lightning_symnoise._datasets import row_sums
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import EpochPredictions, Ids

KeepFeatures = Callable[[Tensor | None, int], None]  # a batch's, and its number of samples


class StepRecorder:
    """Records what the user's own forward pass predicted. Built from the first step.

    Attributes:
        first_ids: The first step's own ids, if it returned them.
    """

    def __init__(
        self, tap: IndexTap, calls: list[LossCall], given: Mapping[str, Any], batch: Any
    ) -> None:
        self._tap = tap
        self._reader = StepReader.plan(calls, given, batch)
        logits, target = self._reader.read(calls, given, batch)
        self.buffer = EpochBuffer(logits.shape[1], self._reader.ignore_index)
        self.first_ids: Ids | None = own_ids(given["ids"]) if "ids" in given else None
        labels = class_labels(target, self.buffer.num_classes, self._reader.ignore_index)
        check_labels(labels, self.buffer.num_classes)
        reason = obstacle(tap)
        if reason is None and len(rows := current_rows(tap)) == len(target):
            sums = row_sums(batch, len(rows))
            if is_reordered(tap.loader, rows, sums, labels):
                reason = "Rows are reordered between the sampler and the loss"
        if reason is not None and self.first_ids is None:
            raise untraceable(reason, "training_step")
        self._traced = reason is None

    def record(self, calls: list[LossCall], given: Mapping[str, Any], batch: Any) -> int:
        """Returns the number of samples in the step."""
        logits, target = self._reader.read(calls, given, batch)
        rows = current_rows(self._tap) if self._traced else []
        ids = None if self.first_ids is None else own_ids(given["ids"])
        samples = len(rows if ids is None else ids)
        if samples != len(logits):
            raise miscounted(samples, len(logits))
        self.buffer.append(logits, target, rows if len(rows) == samples else [-1] * samples, ids)
        return samples

    def so_far(self) -> EpochPredictions | None:
        return self.buffer.visits() if len(self.buffer) else None

    def finish_epoch(
        self, seen: Tensor, keep_features: KeepFeatures | None
    ) -> EpochPredictions | None:
        visits = self.so_far()
        self.buffer.clear()
        return visits


class SweepRecorder:
    """Notes which rows were trained on, and sweeps them when the epoch ends."""

    first_ids = None

    def __init__(
        self, trainer: Trainer, tap: IndexTap, calls: list[LossCall], predict: Predict | None
    ) -> None:
        if (reason := obstacle(tap)) is not None:
            raise RecordingError(
                f"{reason}, so the data cannot be swept. Use CRTCallback() without sweep, and end "
                "training_step with" + return_hint("logits", "labels", "ids").rstrip()
            )
        self._trainer, self._tap = trainer, tap
        self._drawn: list[int] = []
        self._sweep = DatasetPredictor(
            trainer, tap.loader, tap.indices(), predict, any(c.binary for c in calls)
        )
        logits, target = self._sweep.trial
        rows = current_rows(tap)
        if len(logits) != len(rows):
            raise RecordingError(
                f"A batch of {len(rows)} samples gave {len(logits)} predictions, and a sweep needs "
                f"one for each. Per-token and per-pixel targets {ONE_CLASS_A_SAMPLE}"
            )
        ignore_index = calls[0].ignore_index if calls else -100
        self.buffer = EpochBuffer(logits.shape[1], ignore_index)
        labels = class_labels(target, self.buffer.num_classes, ignore_index).cpu()
        if (labels == NOT_A_CLASS).any():
            raise RecordingError(
                f"The sweep found labels that are not whole numbers below {self.buffer.num_classes}"
                ", the model's number of classes. Pass a function that gives class numbers, with "
                f"-100 if unlabelled:{SWEEP_FUNCTION.rstrip()}"
            )
        if is_reordered(tap.loader, rows, torch.empty(len(rows), 0), labels):
            raise RecordingError(
                "The collate function reorders rows, so a sweep cannot trace them. Use "
                "CRTCallback() without sweep, and end training_step with"
                + return_hint("ids").rstrip()
            )
        if predict is None and calls and not any(_fits(call, logits, labels) for call in calls):
            raise RecordingError(
                "The loss sees other logits or labels than forward and the batch give. Pass a "
                f"function that gets them as training_step does:{SWEEP_FUNCTION.rstrip()}"
            )

    def record(self, calls: list[LossCall], given: Mapping[str, Any], batch: Any) -> int:
        self._drawn.extend(rows := current_rows(self._tap))
        return len(rows)

    def so_far(self) -> EpochPredictions | None:
        return None

    def finish_epoch(
        self, seen: Tensor, keep_features: KeepFeatures | None
    ) -> EpochPredictions | None:
        """Sweep this rank's share of the known rows, and the new ones that it met itself."""
        wanted = torch.zeros_like(seen)
        wanted[torch.tensor(self._drawn, dtype=torch.long)] = True
        wanted &= ~seen
        wanted[seen.nonzero()[self._trainer.global_rank :: self._trainer.world_size, 0]] = True
        self._drawn = []
        self.buffer.clear()

        def append(logits: Tensor, target: Tensor, rows: list[int], found: Tensor | None) -> None:
            if len(logits) != len(rows):
                raise RecordingError(
                    f"The sweep got {len(logits)} predictions for {len(rows)} rows."
                )
            self.buffer.append(logits, target, rows)
            if keep_features is not None:
                keep_features(found, len(rows))

        features = keep_features is not None and self._sweep.has_features
        self._sweep.run(wanted.nonzero()[:, 0].tolist(), append, features)
        return self.buffer.visits() if len(self.buffer) else None


def _fits(call: LossCall, logits: Tensor, labels: Tensor) -> bool:
    """Whether a loss of the step could be about what the sweep found."""
    if call.logits.numel() * len(labels) != logits.numel() * call.target.numel():
        return False
    used = class_labels(call.target.flatten(), max(2, logits.shape[1]), call.ignore_index).cpu()
    if len(used) != len(labels) or used.equal(labels) or (used < -1).any():
        return True
    return not is_relabelling(labels, used)
