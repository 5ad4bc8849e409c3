"""Turn training steps into visits: from their own forward pass, or by a sweep after them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._capture.buffer import EpochBuffer
from lightning_symnoise._capture.head import Head
from lightning_symnoise._capture.identity import is_relabelling, is_reordered
from lightning_symnoise._capture.indices import IndexTap, current_rows, obstacle
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.margins import needs_head
from lightning_symnoise._capture.messages import (
    SWEEP_FUNCTION,
    miscounted,
    return_hint,
    untraceable,
)
from lightning_symnoise._capture.parts.steps import has_other_rows_than_one_hot
from lightning_symnoise._capture.planning import Planner
from lightning_symnoise._capture.shapes import (
    NOT_A_CLASS,
    MixedError,
    check_labels,
    class_labels,
    has_target_rows,
)
from lightning_symnoise._capture.terms import Term
from lightning_symnoise._capture.training.backward import Backward
from lightning_symnoise._capture.training.inputs import Inputs
from lightning_symnoise._capture.training.sweep import DatasetPredictor, Predict
from lightning_symnoise._datasets import follow, row_sums
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import EpochPredictions

KeepFeatures = Callable[[Tensor | None, int], None]  # a batch's, and its number of samples


class SoftLabelsError(RecordingError):
    """The dataset's own labels are not classes, so no sweep can find unmixed ones."""


class FirstStep(NamedTuple):
    """What a sweep must agree with, whenever it turns out that one is needed.

    Attributes:
        indices: What the sampler gave, or None if ``obstacle`` says why that is unknown.
        unclear: Why ``terms`` are those of several heads, if they are.
    """

    terms: list[Term]
    inputs: Inputs
    indices: Any
    obstacle: str | None
    unclear: RecordingError | None


class StepRecorder:
    """Records what the user's own forward pass predicted. Built from the first step.

    Attributes:
        first_ids: The first step's own ids, if it has any.
        wants_heads: Whether later steps may need the output of the head.
    """

    def __init__(
        self,
        tap: IndexTap,
        planner: Planner,
        calls: list[LossCall],
        given: Mapping[str, Any],
        batch: Any,
    ) -> None:
        self._tap, self._planner = tap, planner
        reason = obstacle(tap)
        rows = [] if reason else current_rows(tap)
        try:
            reader = self.reader = planner.reader(calls, given, batch, len(rows))
        except RecordingError as error:
            if reason is None or "ids" in given or isinstance(error, MixedError):
                raise
            raise RecordingError(
                f"{error}\n\nThere is a second cause. {untraceable(reason, 'training_step')}"
            ) from None
        logits, target = reader.read(calls, given, batch)
        self.buffer = EpochBuffer(logits.shape[1], reader.ignore_index, scaled=reader.scaled)
        self.first_ids = reader.ids(given, batch, len(target))
        self.wants_heads = not reader.nodes and any(isinstance(c.head, Head) for c in calls)
        labels = class_labels(target, self.buffer.num_classes, reader.ignore_index)
        check_labels(labels, self.buffer.num_classes)
        if len(rows) == len(target) and is_reordered(
            tap.loader, rows, row_sums(batch, len(rows)), labels
        ):
            reason = "Rows are reordered between the sampler and the loss"
            if not given and any(has_target_rows(call.logits, call.target) for call in calls):
                raise MixedError(reason)  # the other samples got all the weight
        if reason is not None and self.first_ids is None:
            raise untraceable(reason, "training_step")
        self._traced = reason is None
        if (samples := len(rows if self.first_ids is None else self.first_ids)) != len(logits):
            raise miscounted(samples, len(logits))
        self._sigmoids = any(calls[place].binary for place in reader.terms) and logits.shape[1] > 1

    def may_be_tags(self, batch: Any) -> bool:
        """Whether targets under sigmoids are one-hot in this batch only by chance."""
        field = self.reader.field
        if not self._sigmoids or field is None or follow(batch, field).shape[1:] < (2,):
            return False
        empty = bool(((follow(batch, field) > 0.5).sum(1) != 1).any())
        return empty or (self._traced and has_other_rows_than_one_hot(self._tap.loader, field))

    def record(self, calls: list[LossCall], given: Mapping[str, Any], batch: Any) -> int:
        """Returns the number of samples in the step."""
        rows = current_rows(self._tap) if self._traced else []
        reader = self.reader = self._planner.reader(calls, given, batch, len(rows))
        logits, target = reader.read(calls, given, batch)
        ids = None if self.first_ids is None else reader.ids(given, batch, len(target))
        samples = len(rows if ids is None else ids)
        if samples != len(logits):
            raise miscounted(samples, len(logits))
        traced = len(rows) == samples and reader.nodes is None
        self.buffer.append(logits, target, rows if traced else [-1] * samples, ids)
        return samples

    def features(self, backward: Backward, batch: Any, samples: int) -> Tensor | None:
        """The head's input for the samples of the step that was just recorded."""
        nodes, found = self.reader.nodes, backward.head_input
        if nodes is not None:
            found = backward.node_input
            fits = found is not None and len(found) == nodes.size(batch)
            return found[nodes.places(batch, samples)] if found is not None and fits else None
        return found[:samples] if found is not None and self.reader.views > 1 else found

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

    first_ids, wants_heads = None, False

    def __init__(
        self,
        trainer: Trainer,
        tap: IndexTap,
        first: FirstStep,
        predict: Predict | None,
        drawn: list[int],
    ) -> None:
        if first.obstacle is not None:
            raise RecordingError(
                f"{first.obstacle}, so the data cannot be swept. Without sweep or mixup, end "
                "training_step with" + return_hint("logits", "labels", "ids").rstrip()
            )
        self._trainer, self._tap, self._drawn, terms = trainer, tap, drawn, first.terms
        margin = any(needs_head(one.logits, one.labels, one.call.head) for one in terms)
        self._sweep = DatasetPredictor(
            trainer, tap.loader, first.indices, predict, [] if margin else terms, first.inputs
        )
        logits, target = self._sweep.trial
        rows = first.indices if isinstance(first.indices, list) else [first.indices]
        if len(logits) != len(rows):
            raise RecordingError(
                f"A batch of {len(rows)} samples gave {len(logits)} predictions, and a sweep needs "
                "one for each. For per-token and per-pixel targets, leave out sweep."
            )
        ignore_index = terms[0].call.ignore_index if terms else -100
        scaled = predict is None and not margin and any(term.call.scaled for term in terms)
        self.buffer = EpochBuffer(logits.shape[1], ignore_index, scaled=scaled)
        labels = class_labels(target, self.buffer.num_classes, ignore_index).cpu()
        if (labels == NOT_A_CLASS).any():
            raise SoftLabelsError(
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
        if predict is None and terms and not any(_fits(term, logits, labels) for term in terms):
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


def _fits(term: Term, logits: Tensor, labels: Tensor) -> bool:
    """Whether a term of the loss could be about what the sweep found."""
    if term.logits.shape[1] != logits.shape[1]:
        return False
    if len(term.labels) != len(labels) or term.labels.equal(labels):
        return True
    if not term.soft:
        return not is_relabelling(labels, term.labels)
    if not has_target_rows(term.logits, term.call.target):
        return True
    # A target that mixes two classes has the sample's own among them.
    target = term.call.target.float().cpu()
    present = target > target.amin(1, keepdim=True)
    pairs = (present.sum(1) == 2) & ((~present).sum(1) > 1) & (labels >= 0)
    return bool(present[pairs].gather(1, labels[pairs, None]).all())
