"""Follow a Trainer's validation or test passes, and blend them into a run's held-out records."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer

from lightning_symnoise._capture.distributed import from_all_ranks
from lightning_symnoise._capture.evaluation.hook import EvalStepHook, StepOutputs
from lightning_symnoise._capture.evaluation.loaders import Part
from lightning_symnoise._capture.evaluation.parts import PartsLoaderRecorder
from lightning_symnoise._capture.evaluation.steps import LoaderRecorder
from lightning_symnoise._capture.indices import IndexTap
from lightning_symnoise._capture.messages import return_hint
from lightning_symnoise._capture.outputs import NUMBER
from lightning_symnoise._capture.reader import Watcher, handed_over
from lightning_symnoise._capture.strategies import unreadable
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import TopK
from lightning_symnoise._state import CallbackState, EpochPredictions, OtherLabelsError, SplitRecord
from lightning_symnoise._tasks import MULTICLASS

_STEPS = {"val": "validation_step", "test": "test_step"}


class EvalRecorder:
    """Lives from ``setup`` to ``teardown``. It never raises or warns: a fault goes in the run."""

    def __init__(self, trainer: Trainer, watcher: Watcher, split: str) -> None:
        self._trainer, self._watcher, self._split = trainer, watcher, split
        self._tap = IndexTap.attach(trainer)
        self._tap.evaluations = True
        self._hook = EvalStepHook(trainer, _STEPS[split])
        self._steps: dict[int, LoaderRecorder | PartsLoaderRecorder] = {}
        self._faults: dict[int, str] = {}
        self._recorded: set[int] = set()
        self._newly_loaded: set[int] = set()

    def detach(self) -> None:
        self._tap.detach()
        self._hook.detach()

    def begin_pass(self, run: CallbackState) -> None:
        with self._guard(0):
            self._hook.prepare(run.head)

    def begin_step(self, number: int) -> None:
        if number not in self._steps and (cause := unreadable(self._trainer)):
            self._faults[number] = cause
        # Also in the sanity check, or a compiled step would be compiled once more after it.
        self._hook.wanted = number not in self._faults
        steps = self._steps.get(number)
        planning = steps is None or not steps.tap.is_current()
        self._hook.heads = planning or (steps is not None and steps.wants_heads)
        self._hook.parts = planning or (steps is not None and steps.wants_parts)

    def end_step(self, run: CallbackState, number: int, outputs: Any, batch: Any) -> None:
        captured = self._hook.take()
        if self._trainer.sanity_checking or number in self._faults or batch is None:
            return
        with self._guard(number):
            given, steps = handed_over(outputs, self._watcher), self._steps.get(number)
            seen = captured.calls or captured.outputs or captured.product is not None
            seen = bool(captured.parts) if isinstance(steps, PartsLoaderRecorder) else seen
            if steps is not None and not (seen or given):
                return  # the step skipped this batch
            if steps is None or not steps.tap.is_current():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # from loading a few rows again
                    steps = self._plan(run, number, captured, given, batch)
                self._steps[number] = steps
                self._newly_loaded.add(number)
            steps.record(captured, given, batch)

    def end_pass(self, run: CallbackState) -> None:
        """Merge the ranks' records. Every rank calls this, whatever went wrong."""
        if self._trainer.sanity_checking:
            return
        mine: dict[int, Part | None] = {}
        streams: dict[int, SplitRecord] = {}  # for a rank whose share of one is empty
        for number, steps in self._steps.items():
            with self._guard(number):
                mine[number] = steps.finish_pass()
                if not len((empty := steps.empty_record()).row_index):
                    streams[number] = empty
        # Tensors made in inference mode could never be changed in place by a report's user.
        with torch.inference_mode(False), self._guard(0):
            everyone, faults, empties = zip(
                *from_all_ranks(self._trainer, (mine, self._faults, streams)), strict=True
            )
            self._faults = {n: fault for theirs in faults for n, fault in theirs.items()}
            streams = {n: empty for theirs in empties for n, empty in theirs.items()}
            for number in (self._steps.keys() | streams.keys()) - self._faults.keys():
                if parts := [part for theirs in everyone if (part := theirs.get(number))]:
                    with self._guard(number):
                        own = self._steps.get(number)
                        empty = streams[number] if own is None else own.empty_record()
                        run.held_out[self._split, number] = self._merged(run, number, empty, parts)
        for number, fault in self._faults.items():
            run.held_out[self._split, number] = fault
            self._steps.pop(number, None)

    def _plan(
        self,
        run: CallbackState,
        number: int,
        captured: StepOutputs,
        given: Mapping[str, Any],
        batch: Any,
    ) -> LoaderRecorder | PartsLoaderRecorder:
        """The task is that of training, where there was any."""
        task, step = self._watcher.task, (captured, given, batch)
        loader = self._trainer, run, (self._split, number), self._watcher.name
        if run.history is not None:
            task = run.history.task.name if run.history.task else MULTICLASS
        # One number would pass for the logit of two classes.
        regresses = not captured.calls and any(one.kind == NUMBER for one in captured.parts)
        if task == "auto" and regresses:
            with suppress(RecordingError):
                return PartsLoaderRecorder(*loader, task, *step)
        if task not in ("auto", MULTICLASS):
            return PartsLoaderRecorder(*loader, task, *step)
        try:
            return LoaderRecorder(*loader, *step)
        except RecordingError:
            if task == "auto":
                with suppress(RecordingError):
                    return PartsLoaderRecorder(*loader, task, *step)
            raise

    def _merged(
        self, run: CallbackState, number: int, record: SplitRecord, parts: list[Part]
    ) -> SplitRecord:
        visits, top_k = _joined(parts)
        earlier = run.held_out.get((self._split, number))
        if parts[0].outputs_unconfirmed and visits.labels.max() != record.num_classes - 1:
            raise RecordingError(
                f"No loss or training run confirms that an output of {record.num_classes} numbers "
                f"is the logits, and the labels go up to {int(visits.labels.max())}. End the step "
                "with" + return_hint("logits", "labels").rstrip()
            )
        new_data, again = number in self._newly_loaded, number in self._recorded
        new_data = new_data or not again
        self._newly_loaded.discard(number)
        self._recorded.add(number)
        try:
            if isinstance(earlier, SplitRecord) and not (
                new_data and _differs(earlier, record, parts)
            ):
                shared = earlier.training_data or record.training_data
                try:
                    return replace(earlier, training_data=shared).with_pass(visits, top_k)
                except OtherLabelsError:
                    if not new_data:
                        raise
            return replace(record, restarted=again).with_pass(visits, top_k)
        except OtherLabelsError as error:
            raise RecordingError(
                f"{error}. If the collate function or the step reorders rows, end the step with"
                + return_hint("ids").rstrip()
            ) from None

    @contextmanager
    def _guard(self, number: int) -> Iterator[None]:
        try:
            yield
        except RecordingError as error:  # some messages are shared with training
            message = str(error).replace('"loss": loss, ', "").replace("training_step", "the step")
            self._faults.setdefault(
                number, message.replace("the step with", f"{_STEPS[self._split]} with")
            )
        except Exception as error:
            self._faults.setdefault(number, f"{type(error).__name__}: {error}")


def _differs(earlier: SplitRecord, record: SplitRecord, parts: list[Part]) -> bool:
    """Whether newly loaded data is another set. A stream shows that only by its ids."""
    if earlier.source.digest != record.source.digest or any(part.other_inputs for part in parts):
        return True
    visits = EpochPredictions.join([part.visits for part in parts])
    return not record.source.rows and earlier.row_index.share_known(visits) < 0.5


def _joined(parts: list[Part]) -> tuple[EpochPredictions, TopK]:
    visits = EpochPredictions.join([part.visits for part in parts])
    top_k = TopK(*map(torch.cat, zip(*(part.top_k for part in parts), strict=True)))
    if not parts[0].maybe_probabilities:
        return visits, top_k
    # One batch cannot tell a probability from a small logit, but a whole pass can.
    outputs = top_k.of(torch.ones_like(visits.labels)).double().logit()
    if ((outputs - 0.5).abs() > 0.5001).any():
        return visits, top_k
    positive = outputs.clamp(1e-7, 1 - 1e-7).float()
    both = torch.stack([1 - positive, positive], 1)
    losses = -both.gather(1, visits.labels.clamp(min=0)[:, None])[:, 0].log()
    probabilities, classes = both.topk(2)
    return replace(visits, losses=losses), TopK(classes.int(), probabilities)
