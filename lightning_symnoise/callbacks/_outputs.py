"""What CRTCallback gives out while it runs: each epoch's curves, and the report at the end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging import Publisher, log_dir, log_zero_loss, publish_curves
from lightning_symnoise._report import BaseReport
from lightning_symnoise._state import CallbackState, aligned
from lightning_symnoise.callbacks._curves import Curves


class CallbackOutputs:
    """Nothing in here ends a run.

    Attributes:
        step: Where on the loggers' x-axis the run stands.
        report_dir: The folder that the latest fit saved its report in, if it saved one.
    """

    def __init__(self, save_report: bool, log_samples: bool) -> None:
        self._publisher = Publisher("CRTCallback", "crt", save_report, log_samples)
        self.curves = Curves()
        self._log_dir = ""
        self.step = 0
        self.report_dir: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "curves": Curves()}

    def start(self, trainer: Trainer) -> None:
        """Every rank calls this, as the ranks agree on the log folder."""
        self._log_dir, self.curves, self.report_dir = log_dir(trainer), Curves(), None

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
            publish_curves(trainer, values, epoch, self.step)

    def save(
        self,
        trainer: Trainer,
        run: CallbackState,
        report_of: Callable[[tuple[str, int]], BaseReport],
        interrupted: bool,
    ) -> None:
        recorded = run.fault is None and run.history is not None
        if not recorded or not self._publisher.is_wanted(trainer):
            return
        with only_warn("CRTCallback could not save its report"):
            reports = {"report": report_of(("train", 0))}
            for number in sorted(number for split, number in run.held_out if split == "val"):
                with suppress(Exception):  # the user hears why on asking for this report
                    stem = f"val-{number}-report" if number else "val-report"
                    reports[stem] = report_of(("val", number))
            loggers, step, kept = trainer.loggers, self.step, run.usable_history().trajectory()
            self.report_dir = self._publisher.publish(
                reports, loggers, self._log_dir, step, interrupted
            )
            log_zero_loss(loggers, reports["report"], kept.epochs, kept.zero_loss_fractions, step)
