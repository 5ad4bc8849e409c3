"""Follow one fit and write its epochs into a run's history."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_symnoise._capture.distributed import from_all_ranks
from lightning_symnoise._capture.identity import describe, holds_other_inputs
from lightning_symnoise._capture.indices import IndexTap, current_rows, obstacle
from lightning_symnoise._capture.losses import LossCall, LossHook
from lightning_symnoise._capture.messages import announce_fault, return_hint
from lightning_symnoise._capture.planning import Planner, alters_labels, head_name
from lightning_symnoise._capture.reader import Watcher, handed_over
from lightning_symnoise._capture.shapes import MixedError
from lightning_symnoise._capture.strategies import refuse_shards, unreadable
from lightning_symnoise._capture.terms import sort_terms
from lightning_symnoise._capture.training.backward import Backward
from lightning_symnoise._capture.training.order import order_notes
from lightning_symnoise._capture.training.parts import PartsRecorder
from lightning_symnoise._capture.training.steps import (
    FirstStep,
    SoftLabelsError,
    StepRecorder,
    SweepRecorder,
)
from lightning_symnoise._capture.training.streams import split_into_passes
from lightning_symnoise._capture.training.sweep import Predict
from lightning_symnoise._compat import has_compiled_step
from lightning_symnoise._datasets import class_names, part_names, resolve, row_sums
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import (
    CallbackState,
    EpochPredictions,
    History,
    HistorySettings,
    Ids,
    LabelsChangedError,
    RowIndex,
    Sketch,
    affordable_width,
)
from lightning_symnoise._tasks import MULTICLASS, Task

Steps = StepRecorder | SweepRecorder | PartsRecorder
_NO_LOSS_SEEN = (
    "Batches were trained on, but Lightning saw no backward pass. Call self.manual_backward(loss) "
    "instead of loss.backward(), or end training_step with" + return_hint("logits").rstrip()
)


class TrainRecorder:
    """Lives from ``setup`` to ``teardown``. Only the first step's checks ever raise.

    Attributes:
        epoch: The Trainer's number of the epoch that is open, if one is.
    """

    def __init__(
        self,
        trainer: Trainer,
        watcher: Watcher,
        settings: HistorySettings,
        sweep: bool | Predict,
        strict: bool,
    ) -> None:
        self._trainer, self._settings, self._sweep, self._strict = trainer, settings, sweep, strict
        self._watcher = watcher
        self._tap = IndexTap.attach(trainer)
        compiled = has_compiled_step(trainer.lightning_module) and not sweep
        self._loss_hook = LossHook(trainer) if compiled else None
        self._run = CallbackState()
        self._steps: Steps | None = None
        self._load = 0
        self._backward = Backward()
        self._first: FirstStep | None = None
        self._batch_rows = 0
        self._sketch = Sketch(0)
        self._new_fit = self._stopped = self._unconfirmed = self._refused = False
        self._every_pass = False
        self._known_ids: Ids = []
        self._first_global_step = 0
        self.epoch: int | None = None

    def detach(self) -> None:
        self._tap.detach()
        if self._loss_hook is not None:
            self._loss_hook.detach()

    def start(self, run: CallbackState, resumed: bool) -> None:
        self._run, self._new_fit = run, not resumed
        self._first_global_step = self._trainer.global_step
        if run.fault is not None:
            run.forget()
        if run.history is not None:
            run.history.allow(self._settings.budget_mb)
        if not resumed:
            run.unfinished = None
            if run.history is not None and run.history.epochs:
                run.offset = run.history.epochs[-1] + 1 - self._trainer.current_epoch
        elif run.unfinished and run.history and run.history.epochs[-1:] > [run.unfinished[0]]:
            run.history = self._emptied(run.history)  # the passes of `so_far`, to be cut anew
        try:
            if cause := unreadable(self._trainer):
                raise RecordingError(cause)
            if self._sweep:
                refuse_shards(self._trainer, "A sweep", "CRTCallback() without sweep")
        except RecordingError as error:
            self._refused = True
            self._fail(error, may_raise=True)

    def begin_step(self) -> None:
        self.epoch, steps, planning = self._trainer.current_epoch, self._steps, self._planning
        history = self._run.history
        self._backward = Backward(
            planning,
            heads=planning or (steps is not None and steps.wants_heads),
            thorough=self._watcher.shared,
            every_pass=self._every_pass and not planning,
            # A step that plans may find other data, and start a new history.
            features=not self._sweep and (planning or history is None or history.wants_features),
            nodes=planning or (isinstance(steps, StepRecorder) and steps.reader.nodes is not None),
            classes=planning or not isinstance(steps, PartsRecorder),
            parts=planning or isinstance(steps, PartsRecorder),
        )

    def saw_backward(self, loss: Tensor) -> None:
        if self._stopped or self._loss_hook is not None or (self._sweeps and not self._planning):
            return
        try:
            self._backward.note(loss)
        except Exception as error:
            self._fail(error, may_raise=self._steps is None)

    def end_step(self, outputs: Any, batch: Any) -> None:
        if self._stopped or batch is None:
            return
        first, backward, self._backward = self._steps is None, self._backward, Backward()
        try:
            given = handed_over(outputs, self._watcher)
            calls = self._step_calls(backward, first)
            if calls is None and "logits" not in given and not self._sweeps:
                if first and self._trained_unseen(outputs):
                    raise RecordingError(_NO_LOSS_SEEN)
                return  # the step skipped this batch
            if self._steps is None or self._planning:
                self._steps = self._plan(calls or [], given, batch, backward)
                run = self._run
                if run.unfinished and run.unfinished[0] != (self.epoch or 0) + run.offset:
                    self.close_restored_epoch()
            if isinstance(self._steps, PartsRecorder):
                samples = self._steps.record(backward.outputs, given, batch)
                self._batch_rows = max(self._batch_rows, samples)
                return self._record_features(backward.head_input, samples)
            try:
                samples = self._steps.record(calls or [], given, batch)
            except MixedError as error:
                samples = self._turn_to_sweeps(error).record([], given, batch)
            self._batch_rows = max(self._batch_rows, samples)
            if isinstance(self._steps, StepRecorder):
                self._record_features(self._steps.features(backward, batch, samples), samples)
        except Exception as error:
            self._fail(error, may_raise=first)

    def so_far(self, together: bool = False) -> CallbackState:
        """A copy of the run with the open epoch: this rank's part, or all ranks' ``together``."""
        run, visits = replace(self._run), None
        if self.epoch is not None and not self._refused:
            with suppress(Exception):  # closing the epoch will meet this again, and report it
                visits = None if self._stopped or self._steps is None else self._steps.so_far()
            parts = from_all_ranks(self._trainer, visits) if together else [visits]
            if found := [part for part in parts if part is not None]:
                visits = self._after_unfinished(EpochPredictions.join(found, interleave=True))
                run.unfinished = self.epoch + run.offset, visits
        if run.unfinished and run.history is not None and not run.history.epochs and self._endless:
            with suppress(Exception):
                history, (epoch, visits) = self._emptied(run.history), run.unfinished
                for number, lap in enumerate(split_into_passes(visits)):
                    history.add(epoch + number, lap)
                if history.epochs and history.epochs[-1] > epoch:  # by which `start` knows them
                    run.history = history
        return run

    def epoch_is_over(self) -> bool:
        """Whether to close it now, for this step's checkpoint to hold it. Alike in all ranks."""
        trainer = self._trainer
        if self._sweep:
            return trainer.is_last_batch or is_last_step(trainer)
        # Where max_steps ends the run, one rank's share of a stream may be used up and another not.
        return trainer.is_last_batch and not (
            self._streaming and trainer.world_size > 1 and is_last_step(trainer)
        )

    def close_restored_epoch(self) -> None:
        """Add the open epoch of a checkpoint that Lightning resumed after, and not inside."""
        run = self._run
        if run.unfinished is not None and not self._stopped:
            (epoch, visits), run.unfinished = run.unfinished, None
            try:
                self._write(epoch, visits, self._endless)
            except Exception as error:
                self._fail(error)

    def close_epoch(self) -> None:
        """Merge the ranks' records. Every rank calls this once an epoch, whatever went wrong."""
        if self.epoch is None:
            return
        run, epoch, visits = self._run, self.epoch, None
        self.epoch = None
        if self._refused:  # in every rank, and there may be no way to reach the others
            return
        try:
            if not self._stopped and self._steps is not None and run.history is not None:
                wanted = run.history.wants_features and self._sketch.width > 0
                keep = self._record_features if wanted else None
                try:
                    visits = self._steps.finish_epoch(run.history.seen, keep)
                except MixedError as error:
                    visits = self._turn_to_sweeps(error).finish_epoch(run.history.seen, keep)
            elif not self._trainer.lightning_module.automatic_optimization:
                raise RecordingError(_NO_LOSS_SEEN)  # an optimiser that Lightning does not see
        except Exception as error:
            self._fail(error)
        mine = visits, run.fault, self._trainer.is_last_batch
        parts, faults, ends = zip(*from_all_ranks(self._trainer, mine), strict=True)
        try:
            if fault := next(filter(None, faults), None):
                raise RecordingError(fault)
            if found := [part for part in parts if part is not None]:
                endless = self._endless and not any(ends)
                self._add(epoch, EpochPredictions.join(found, interleave=True), endless)
        except Exception as error:
            self._fail(error)

    @property
    def _streaming(self) -> bool:
        return self._run.source is not None and not self._run.source.rows

    @property
    def _endless(self) -> bool:
        return self._streaming and self._trainer.num_training_batches == float("inf")

    @property
    def _planning(self) -> bool:
        return self._steps is None or self._load != self._tap.loads

    @property
    def _sweeps(self) -> bool:
        return bool(self._sweep) or isinstance(self._steps, SweepRecorder)

    def _record_features(self, found: Tensor | None, samples: int) -> None:
        history = self._run.history
        assert self._steps is not None and history is not None
        buffer, budget = self._steps.buffer, self._settings.features_mb
        if found is None or len(found) != samples or not history.wants_features:
            return buffer.append_features(None)
        # A sampler that repeats rows, or a long stream, can make an epoch larger than the dataset.
        fits = 0 < 2 * self._sketch.width * len(buffer) <= 2 * budget * 2**20
        buffer.append_features(self._sketch.compact(found) if fits else None)

    def _step_calls(self, backward: Backward, first: bool) -> list[LossCall] | None:
        if self._loss_hook is None:
            return backward.calls
        backward.outputs = self._loss_hook.outputs
        if backward.outputs and not self._loss_hook.calls and backward.parts:
            return []
        # A compiled step with a hand-written loss makes no call either: let the plan refuse it.
        return self._loss_hook.calls or ([] if first and not self._skipped() else None)

    def _skipped(self) -> bool:
        return all(weight.grad is None for weight in self._trainer.lightning_module.parameters())

    def _trained_unseen(self, outputs: Any) -> bool:
        if self._trainer.lightning_module.automatic_optimization:
            return False
        stepped = self._trainer.global_step != self._first_global_step
        return bool(outputs) or stepped or not self._skipped()

    def _plan(
        self, calls: list[LossCall], given: Mapping[str, Any], batch: Any, backward: Backward
    ) -> Steps:
        if self._watcher.task not in ("auto", MULTICLASS):
            parts = self._of_parts(backward, given, batch)
            assert parts is not None
            return parts
        tap, run, terms = self._tap, self._run, sort_terms(calls, batch)[0]
        reason, self._every_pass = obstacle(tap), backward.every_pass
        module, indices = self._trainer.lightning_module, None if reason else tap.indices()
        whole = tap.has_loader and len(tap.loader.dataset) == 1  # type: ignore[arg-type]
        planner, unclear = Planner(module, self._watcher.name, whole), None
        try:
            watched = planner.of_one_head(terms, batch)
        except RecordingError as error:
            watched, unclear = terms, error
        self._first = FirstStep(watched, backward.inputs, indices, reason, unclear)
        steps: StepRecorder | SweepRecorder
        if self._sweeps:
            predict = self._sweep if callable(self._sweep) else None
            steps = SweepRecorder(self._trainer, tap, self._first, predict, [])
        else:
            try:
                steps = self._of_classes(planner, calls, given, batch)
                tags = isinstance(steps, StepRecorder) and steps.may_be_tags(batch)
            except RecordingError:
                if parts := self._of_parts(backward, given, batch):
                    return parts
                raise
            if tags and (parts := self._of_parts(backward, given, batch)):
                return parts
        self._identify(steps.first_ids, steps.buffer.num_classes, batch)
        run.alters_labels = alters_labels(terms, batch)
        own = [] if unclear or "logits" in given else [term.call for term in watched]
        if isinstance(steps, StepRecorder) and run.source is not None:
            run.alters_labels &= steps.reader.nodes is None
            if "logits" not in given or steps.reader.margin:
                own = [calls[place] for place in steps.reader.terms]
            run.source = replace(run.source, nodes=steps.reader.nodes is not None)
            run.label_field, run.margin = steps.reader.field, steps.reader.margin
        run.head = head_name(module, own[0], run.margin) if own else None
        return steps

    def _of_classes(
        self, planner: Planner, calls: list[LossCall], given: Mapping[str, Any], batch: Any
    ) -> StepRecorder | SweepRecorder:
        try:
            return StepRecorder(self._tap, planner, calls, given, batch)
        except MixedError as error:
            self._steps = None
            return self._turn_to_sweeps(error)

    def _of_parts(
        self, backward: Backward, given: Mapping[str, Any], batch: Any
    ) -> PartsRecorder | None:
        name, _, task = self._watcher
        if task == MULTICLASS:
            return None
        steps = PartsRecorder.find(self._tap, name, task, backward.outputs, given, batch)
        if steps is not None:
            self._identify(steps.first_ids, steps.buffer.num_classes, batch, steps.buffer.task)
            self._run.label_field = steps.reader.field
            self._run.ignore_index = steps.reader.ignore_index
        return steps

    def _turn_to_sweeps(self, error: MixedError) -> SweepRecorder:
        """Mixed samples have no label of their own. The rows of the open epoch are swept too."""
        steps, trainer = self._steps, self._trainer
        if self._first is None or self._sweeps or (steps and steps.first_ids is not None):
            raise error
        if self._first.unclear is not None:
            raise self._first.unclear
        try:
            refuse_shards(trainer, "A sweep", "no mixup")
            drawn = steps.buffer.positions if isinstance(steps, StepRecorder) else []
            self._steps = SweepRecorder(trainer, self._tap, self._first, None, drawn)
        except SoftLabelsError:
            raise error from None
        except RecordingError as cause:
            raise RecordingError(
                "The loss mixes labels, as mixup does, so unmixed samples must be predicted in a "
                f"sweep. {cause}"
            ) from cause
        rank_zero_info(
            "CRTCallback: the loss mixes labels, as mixup does, so unmixed samples are predicted "
            "at the end of each epoch, in one more forward pass."
        )
        return self._steps

    def _identify(
        self, own_ids: Ids | None, num_classes: int, batch: Any, task: Task | None = None
    ) -> None:
        """Go on with the history if this is its data, and start a new one if not."""
        run, names = self._run, None
        self._load, self._unconfirmed = self._tap.loads, True
        naming = f"{num_classes} {task.name if task else 'classes'} by {type(own_ids).__name__}"
        self._known_ids = [] if isinstance(own_ids, list) else torch.empty(0).long()
        if obstacle(self._tap) is not None:
            source = describe(naming, None, [], torch.empty(0, 0))
        else:
            dataset, ids = resolve(self._tap.loader.dataset)
            rows = [int(row) for row in current_rows(self._tap)]
            source = describe(f"{naming} of {len(dataset)}", ids, rows, row_sums(batch, len(rows)))
            names = class_names(dataset, num_classes)
            if task is not None:
                names = part_names(dataset, self._trainer.lightning_module, task.width)
            # Own ids that only repeat the dataset's leave room for the rows that are never drawn.
            if own_ids is None or (
                isinstance(own_ids, Tensor) and torch.isin(own_ids.cpu(), ids[rows]).all()
            ):
                self._known_ids, source = ids, replace(source, size=len(dataset))
        if run.source is not None and (
            run.source.digest != source.digest
            or (source.rows and holds_other_inputs(self._tap.loader, run.source, source))
        ):
            self._start_again()
        if run.history is None:
            run.history = History(RowIndex.of(self._known_ids), num_classes, self._settings, task)
        elif run.history.settings.tolerance != self._settings.tolerance:
            warnings.warn(
                "CRTCallback goes on with the zero_loss_tolerance that its history was recorded "
                f"with, {run.history.settings.tolerance}.",
                stacklevel=2,
            )
        run.source, run.class_names = source, names
        whole: Any = () if obstacle(self._tap) is not None else self._tap.loader.dataset
        self._sketch = Sketch(affordable_width(len(whole), self._settings.features_mb))

    def _add(self, epoch: int, visits: EpochPredictions, endless: bool) -> None:
        run = self._run
        history = run.history
        assert history is not None
        # Labels, and a stream's ids, show only now whether newly loaded data is the same.
        unconfirmed, self._unconfirmed = self._unconfirmed and bool(history.seen.any()), False
        other = unconfirmed and self._streaming and self._new_fit
        self._new_fit = False
        if not (other and history.row_index.share_known(visits) < 0.5):
            try:
                self._write(epoch + run.offset, self._after_unfinished(visits), endless)
                run.unfinished = None
                return
            except LabelsChangedError:
                if not unconfirmed:
                    raise
        source, names = run.source, run.class_names
        self._start_again()
        run.source, run.class_names = source, names
        rows = RowIndex.of(self._known_ids)
        run.history = History(rows, history.num_classes, self._settings, history.task)
        self._write(epoch, visits, endless)

    def _write(self, epoch: int, visits: EpochPredictions, endless: bool) -> None:
        run, parts = self._run, split_into_passes(visits) if endless else [visits]
        assert run.history is not None
        if not run.history.epochs and not self._sweeps and visits.units is None:
            lag = self._batch_rows * self._trainer.world_size
            run.notes.update(order_notes(visits.labels, lag))
        for number, part in enumerate(parts):
            run.history.add(epoch + number, part)
        run.offset += len(parts) - 1

    @staticmethod
    def _emptied(stream: History) -> History:
        rows = RowIndex.of(stream.row_index.ids[:0])
        return History(rows, stream.num_classes, stream.settings, stream.task)

    def _after_unfinished(self, visits: EpochPredictions) -> EpochPredictions:
        earlier = self._run.unfinished
        return visits if earlier is None else EpochPredictions.join([earlier[1], visits])

    def _start_again(self) -> None:
        message = (
            f"At epoch {self._trainer.current_epoch} the rows, labels or classes were not those "
            "recorded before, so CRTCallback started a new history. Earlier epochs are not in "
            "this report. Use one callback for each dataset."
        )
        self._run.forget()
        self._run.notes["data_changed"] = message
        warnings.warn(message, stacklevel=2)

    def _fail(self, error: Exception, may_raise: bool = False) -> None:
        if self._stopped:
            return
        known = isinstance(error, RecordingError)
        self._stopped = True
        self._run.fault = str(error) if known else f"{type(error).__name__}: {error}"
        announce_fault(self._run.fault, may_raise and self._strict, None if known else error)


def is_last_step(trainer: Trainer) -> bool:
    """Whether ``max_steps`` ends the run with the step that was just taken."""
    return 0 <= trainer.max_steps <= trainer.global_step
