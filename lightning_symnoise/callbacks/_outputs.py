"""What CRTCallback gives out while it runs: each epoch's curves, and the report at the end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging import Publisher, log_zero_loss, publish_curves
from lightning_symnoise._report import BaseReport
from lightning_symnoise._state import DEFAULT_NAME, CallbackState, aligned
from lightning_symnoise.callbacks._curves import Curves


class CallbackOutputs(Publisher):
    """Nothing in here ends a run."""

    def __init__(self, name: str, save_report: bool, log_samples: bool) -> None:
        named = name != DEFAULT_NAME
        author = f"CRTCallback {name!r}" if named else "CRTCallback"
        super().__init__(author, name, save_report, log_samples)
        self.folder_name += f"-{name}" * named
        self.curves = Curves()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "curves": Curves()}

    def start(self, trainer: Trainer) -> None:
        super().start(trainer)
        self.curves = Curves()

    def log_curves(
        self,
        trainer: Trainer,
        run: CallbackState,
        true_labels: Sequence[int] | Tensor | None,
        epoch: int,
        exact: bool,
    ) -> None:
        history, truth = run.history, None
        if run.fault is not None or history is None or not history.epochs:
            return
        if true_labels is not None:
            with only_warn("CRTCallback could not score the curves"):
                truth = aligned(true_labels, history.row_index.ids)
        with only_warn("CRTCallback could not log its curves"):
            values = self.curves.values(run, truth, exact)
            publish_curves(
                trainer,
                {f"{self.prefix}/{key}": value for key, value in values.items()},
                epoch,
                self.step,
            )

    def finish(
        self,
        trainer: Trainer,
        run: CallbackState,
        report_of: Callable[[tuple[str, int]], BaseReport],
        interrupted: bool,
    ) -> None:
        recorded = run.fault is None and run.history is not None
        if not recorded or not self.is_wanted(trainer):
            return
        with only_warn("CRTCallback could not save its report"):
            reports = {"report": report_of(("train", 0))}
            for number in sorted(number for split, number in run.held_out if split == "val"):
                with suppress(Exception):  # the user hears why on asking for this report
                    stem = f"val-{number}-report" if number else "val-report"
                    reports[stem] = report_of(("val", number))
            loggers, step, kept = trainer.loggers, self.step, run.usable_history().trajectory()
            self.publish(reports, loggers, interrupted)
            if run.usable_history().task is None:
                fractions = kept.zero_loss_fractions
                log_zero_loss(loggers, self.prefix, reports["report"], kept.epochs, fractions, step)
