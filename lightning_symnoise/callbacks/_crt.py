"""The Concept Recovery Test as a callback."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_symnoise._builders import SampleProvider, checked_window, from_split
from lightning_symnoise._capture import (
    EvalRecorder,
    Mailbox,
    TrainRecorder,
    Watcher,
    announce_fault,
    check_checkpoints,
    ranks_save_together,
    stop_checking,
)
from lightning_symnoise._compat import check, is_spawned, logging_step
from lightning_symnoise._datasets import checked_trusted, class_numbers
from lightning_symnoise._errors import RecordingError, only_warn
from lightning_symnoise._maths import Trajectory
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Window
from lightning_symnoise._state import (
    DEFAULT_NAME,
    MAX_FEATURES_MB,
    ORIGINS_KEY,
    CallbackState,
    HistorySettings,
    state_key,
)
from lightning_symnoise._tasks import MULTICLASS, checked_task
from lightning_symnoise.callbacks._outputs import CallbackOutputs
from lightning_symnoise.report import NoiseReport


class CRTCallback(Callback):
    """Finds wrong labels by a vote across the epochs of a run that it leaves untouched.

    Args:
        window: Which epochs vote. ``"auto"`` finds the steady state, ``"all"`` is the paper's
            formula, and ``(start, stop)`` is a range of epochs that excludes ``stop``.
        sweep: Predict with one fixed model at each epoch's end, instead of reading the training
            steps. It costs a forward pass, and suits mixup and heavy augmentation. A function
            ``(module, batch) -> (logits, labels)`` says how, where ``forward`` is not enough.
        on_unsupported: What to do at the first step of a run that cannot be recorded: raise a
            `RecordingError`, or warn and let it train on without a report.
        zero_loss_tolerance: Count a sample towards z when its loss is at most this, as in
            Theorem 2. By default it counts when it is classified as labelled, as in the test.
        max_history_mb: Past this size, epochs are thinned.
        max_features_mb: For the input of the classifier head, from which probes give held-out
            predictions. 0 keeps none, and labels are then judged by the epochs alone.
        class_names: For the report. By default, the dataset's ``classes``.
        trusted_classes: Numbers or names of classes whose labels are right wherever they are given.
        true_labels: For experiments: adds error and F1 to the curves, and changes no verdict.
            One for each row of the training set or, if that is a smaller Subset, of the whole.
        held_out: Whether to record the validation and test passes too, for ``report(split=...)``.
        save_report: Whether to save the report beside the logs when ``fit`` ends.
        samples: A function from a training row's id to its image, text or table row. By
            default these are found in the dataset.
        ids: What the report calls each row: "path" for an image's file, the name of a field,
            column or attribute of the dataset, or one id for each training row.
        log_samples: Whether samples may leave this machine, for W&B or a remote log folder.
        name: Starts the metrics' keys, and tells callbacks apart in folders and checkpoints. With
            several heads, it picks the one whose attribute or key in the batch it matches.
        task: "multiclass", "multilabel", "tokens", "pixels" or "regression". By default, the loss
            and the shapes tell. ``window``, ``sweep`` and ``trusted_classes`` are for the first.
    """

    def __init__(
        self,
        window: Literal["auto", "all"] | tuple[int, int] = "auto",
        sweep: bool | Callable[[Any, Any], tuple[Tensor, Tensor]] = False,
        on_unsupported: Literal["raise", "warn"] = "raise",
        *,
        zero_loss_tolerance: float | None = None,
        max_history_mb: float = 64,
        class_names: Sequence[str] | None = None,
        trusted_classes: Sequence[int | str] = (),
        true_labels: Sequence[int] | Tensor | None = None,
        held_out: bool = True,
        save_report: bool = True,
        samples: Callable[[Any], Any] | None = None,
        ids: str | Sequence[int] | Sequence[str] | None = None,
        log_samples: bool = False,
        max_features_mb: float = MAX_FEATURES_MB,
        name: str = DEFAULT_NAME,
        task: str = "auto",
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"name may hold letters, digits, '_', '.' and '-', not {name!r}.")
        if on_unsupported not in ("raise", "warn"):
            raise ValueError(f'on_unsupported must be "raise" or "warn", not {on_unsupported!r}.')
        if not isinstance(sweep, bool) and not callable(sweep):
            raise ValueError(f"sweep must be True, False or a function, not {sweep!r}.")
        if zero_loss_tolerance is not None and not zero_loss_tolerance >= 0:
            raise ValueError(f"zero_loss_tolerance must be 0 or more, not {zero_loss_tolerance}.")
        if not 0 < max_history_mb < torch.inf:
            raise ValueError(f"max_history_mb must be a positive number, not {max_history_mb}.")
        if not 0 <= max_features_mb < torch.inf:
            raise ValueError(f"max_features_mb must be 0 or more, not {max_features_mb}.")
        self._name, self._task = name, checked_task(task)
        self.class_names = class_names
        self.true_labels = true_labels
        self._window = checked_window(window)
        self._sweep, self._strict = sweep, on_unsupported == "raise"
        self._provider = SampleProvider(samples, ids)
        self._outputs = CallbackOutputs(name, save_report, log_samples)
        self._settings = HistorySettings(
            float(max_history_mb), zero_loss_tolerance, max_features_mb
        )
        self._trusted = checked_trusted(trusted_classes)
        if self._task not in ("auto", MULTICLASS):
            self._check_options(self._task)
        self._run = CallbackState(window=self._window, trusted_classes=self._trusted)
        self._mailbox = Mailbox()
        self._recorder: TrainRecorder | None = None
        self._held_out = held_out
        self._evaluations: EvalRecorder | None = None
        self._resumed = self._evaluating = self._training = self._trusted_checked = False
        self._validated, self._refusal = False, ""

    def report(
        self,
        window: Literal["auto", "all"] | tuple[int, int] | None = None,
        *,
        split: Literal["train", "val", "test"] = "train",
        dataloader_idx: int = 0,
    ) -> NoiseReport:
        """The verdict so far, by the callback's own window unless another is given.

        Args:
            window: Which epochs vote on the training set.
            split: Whose labels to judge. ``"val"`` covers both ``fit`` and ``validate``.
            dataloader_idx: Which of several validation or test loaders.

        Raises:
            RecordingError: If nothing was recorded, or not correctly.
        """
        return NoiseReport(**vars(self._report((split, dataloader_idx), window)))

    @property
    def epochs(self) -> Tensor:
        """``[E]`` numbers of the epochs that are kept."""
        return self._trajectory().epochs

    @property
    def predictions(self) -> Tensor:
        """``[E, N]`` predicted classes, -1 where a row was not seen in an epoch."""
        return self._trajectory().predictions().long()

    @property
    def zero_loss_fractions(self) -> Tensor:
        """``[E, K]`` shares of each class's samples that had zero loss: the paper's z."""
        return self._trajectory().zero_loss_fractions.clone()

    @property
    def report_dir(self) -> str | None:
        """The folder that the latest ``fit`` saved its report in, if it saved one."""
        self._collect()
        return self._outputs.report_dir

    @property
    def state_key(self) -> str:
        return state_key(self._name)

    def state_dict(self) -> dict[str, Any]:
        return self._current().state()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.state_key not in checkpoint.get("callbacks", {}):  # it holds only weights
            return
        inside_an_epoch = self._recorder is not None and self._recorder.epoch is not None
        several = inside_an_epoch and trainer.world_size > 1
        if several and ranks_save_together(trainer, self._validated):
            checkpoint["callbacks"][self.state_key] = self._current(together=True).state()
        origins = self._provider.state(self._run.labelled_rows())
        checkpoint["callbacks"][self.state_key][ORIGINS_KEY] = origins

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._collect()
        # test(ckpt_path="best") restores callbacks too, which would discard the later epochs.
        if self._evaluating and self._run.history is not None:
            return
        self._run, self._resumed = CallbackState.from_state(state_dict), True
        self._provider.clear()
        self._provider.load_state(state_dict.get(ORIGINS_KEY, ()))
        self._run.window, self._run.trusted_classes = self._window, self._trusted

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._collect()
        self._detach(trainer)
        check_checkpoints(trainer)
        self._resumed, self._evaluating = False, stage != "fit"
        try:
            check(trainer)
        except RecordingError as error:
            return self._refuse(stage, str(error))
        others = [one for one in vars(trainer)["callbacks"] if isinstance(one, CRTCallback)]
        watcher = Watcher(self._name, len(others) > 1, self._task)
        if stage == "fit":
            self._recorder = TrainRecorder(
                trainer, watcher, self._settings, self._sweep, self._strict
            )
        if self._held_out and stage != "predict":
            self._evaluations = EvalRecorder(trainer, watcher, "test" if stage == "test" else "val")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._recorder is None:
            self._run.fault = self._refusal
            return
        self._recorder.start(self._run, self._resumed)
        self._outputs.start(trainer)
        self._resumed, self._training = False, True
        self._trusted_checked = not self._trusted and self._window == "auto"

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._recorder is None:
            return
        if self._recorder.epoch not in (None, trainer.current_epoch):
            self._close_epoch(trainer)  # a resumed run can skip the hook at an epoch's end
        if self._recorder.epoch is None:  # loaders change only between epochs
            self._provider.note(trainer, "train")
        self._recorder.begin_step()
        self._validated = False
        self._outputs.step = logging_step(trainer)

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        if self._recorder is not None:
            self._recorder.saw_backward(loss)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._recorder is None:
            return
        self._recorder.end_step(outputs, batch)
        if not self._trusted_checked and (history := self._run.history) is not None:
            if history.task is not None:
                self._check_options(history.task.name)
            class_numbers(self._trusted, history.num_classes, self._class_names())
            self._trusted_checked = True
        if self._recorder.epoch_is_over():
            self._close_epoch(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close_epoch(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._recorder is None:
            return
        self._close_epoch(trainer)
        self._recorder.close_restored_epoch()
        if not self._outputs.curves.exact:
            self._log_curves(trainer, trainer.current_epoch - 1, exact=True)
        self._finish(trainer, interrupted=False)
        self._send_samples(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # With nothing left to train, Lightning skips those hooks. The run that made the checkpoint
        # may have been killed before it saved its report.
        if self._resumed and self._run.fault is None and self._recorder is not None:
            self.on_train_start(trainer, pl_module)
            self._outputs.step, self._trusted_checked = logging_step(trainer), True
            self.on_train_end(trainer, pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._evaluations is not None:
            self._evaluations.begin_pass(self._run)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._evaluations is not None:
            self._evaluations.begin_step(dataloader_idx)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._evaluations is not None:
            self._evaluations.end_step(self._run, dataloader_idx, outputs, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = True
        if self._evaluations is not None:
            self._evaluations.end_pass(self._run)
            if not trainer.sanity_checking:
                self._provider.note(trainer, "test" if trainer.testing else "val")
                self._provider.note_model(trainer, self._run)
            if self._evaluating:
                self._post(trainer)
                self._send_samples(trainer)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._detach(trainer)
        if self._training:
            self._finish(trainer, interrupted=True)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._detach(trainer)

    def __getstate__(self) -> dict[str, Any]:
        # As bytes: ddp_spawn sends a tensor as a file descriptor, which closes with these copies.
        state = io.BytesIO()
        torch.save(self.state_dict(), state)
        live = {"_recorder": None, "_evaluations": None}
        return {**vars(self), **live, "_run": state.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        run = torch.load(io.BytesIO(state["_run"]), weights_only=True)
        vars(self).update(state, _run=CallbackState.from_state(run))

    def _check_options(self, task: str) -> None:
        given = self._window != "auto", self._sweep, self._trusted
        for option, value in zip(("window", "sweep", "trusted_classes"), given, strict=True):
            if value:
                raise ValueError(
                    f'{option} needs one class for each sample, not the task "{task}".'
                )

    def _refuse(self, stage: str, cause: str) -> None:
        """Record nothing in this stage. As elsewhere, only ``fit`` may raise or warn."""
        self._refusal = cause
        if stage != "predict":
            self._run.held_out["test" if stage == "test" else "val", 0] = cause
        if stage == "fit":
            announce_fault(cause, may_raise=self._strict)

    def _current(self, together: bool = False) -> CallbackState:
        """The run as it stands, with the open epoch and the user's class names."""
        self._collect()
        recorder = self._recorder if self._training else None
        run = self._run if recorder is None else recorder.so_far(together)
        return replace(run, class_names=self._class_names())

    def _report(
        self, key: tuple[str, int], window: Window | None = None, interrupted: bool = False
    ) -> BaseReport:
        run = self._current()
        report = from_split(run, *key, window, self._outputs.curves.take_verdict)
        return self._provider.attach_split(report, run, key, interrupted)

    def _class_names(self) -> list[str] | None:
        given = self.class_names
        return self._run.class_names if given is None else [str(name) for name in given]

    def _trajectory(self) -> Trajectory:
        return self._current().usable_history().trajectory()

    def _collect(self) -> None:
        if not self._training and (message := self._mailbox.collect()) is not None:
            self._run, self._outputs.report_dir = (
                CallbackState.from_state(message["run"]),
                message["report_dir"],
            )
            self._provider.clear()

    def _post(self, trainer: Trainer) -> None:
        if is_spawned(trainer) and trainer.local_rank == 0:
            with only_warn("CRTCallback could not hand its history back to the main process"):
                folder = self._outputs.report_dir
                self._mailbox.post({"run": self._run.state(), "report_dir": folder})

    def _send_samples(self, trainer: Trainer) -> None:
        self._provider.send_to_main(trainer, self._report)

    def _detach(self, trainer: Trainer) -> None:
        stop_checking(trainer)
        if self._recorder is not None:
            if self._training:
                self._run = self._recorder.so_far()
            self._recorder.detach()
        if self._evaluations is not None:
            self._evaluations.detach()
        self._recorder, self._evaluations, self._evaluating = None, None, False

    def _close_epoch(self, trainer: Trainer) -> None:
        if self._recorder is not None and (epoch := self._recorder.epoch) is not None:
            self._recorder.close_epoch()
            self._provider.note_model(trainer, self._run)
            self._log_curves(trainer, epoch, exact=epoch + 1 == trainer.max_epochs)
            self._post(trainer)  # each epoch, as spawned processes get no hook on Ctrl-C

    def _log_curves(self, trainer: Trainer, epoch: int, exact: bool) -> None:
        self._outputs.log_curves(trainer, self._current(), self.true_labels, epoch, exact)

    def _finish(self, trainer: Trainer, interrupted: bool) -> None:
        self._training = False
        if self._trusted_checked:  # or that error is on its way
            self._outputs.finish(
                trainer,
                self._current(),
                partial(self._report, interrupted=interrupted),
                interrupted,
            )
        self._post(trainer)
