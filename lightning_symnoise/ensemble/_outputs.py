"""What HSTEnsemble gives out while it runs: each epoch's curves, and the report at the end."""

from collections.abc import Callable, Sequence

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging import Publisher, hst_curves, log_dir, publish_curves
from lightning_symnoise._scoring import Predictions
from lightning_symnoise._state import EnsembleState, ProbeCache
from lightning_symnoise.report import NoiseReport


class EnsembleOutputs:
    """Nothing in here ends a run.

    Attributes:
        step: Where on the loggers' x-axis the run stands.
        report_dir: The folder that the latest fit saved its report in, if it saved one.
    """

    def __init__(self, save_report: bool, log_samples: bool) -> None:
        self._publisher = Publisher("HSTEnsemble", "hst", save_report, log_samples)
        self._log_dir: str | None = None  # set while a report is still owed
        self._probes = ProbeCache()
        self.step = 0
        self.report_dir: str | None = None

    def start(self, trainer: Trainer) -> None:
        """Every rank calls this, as the ranks agree on the log folder."""
        self._log_dir, self.report_dir = log_dir(trainer), None

    def log_curves(
        self,
        trainer: Trainer,
        ensemble: EnsembleState,
        true_labels: Sequence[int] | Tensor | None,
        epoch: int,
    ) -> None:
        with only_warn("HSTEnsemble could not log its curves"):
            values = hst_curves(ensemble, self.probes(ensemble), true_labels)
            publish_curves(trainer, values, epoch, self.step)

    def probes(self, ensemble: EnsembleState) -> list[Predictions]:
        if ensemble.labels is None:
            return []
        return self._probes(ensemble.features, ensemble.labels, ensemble.num_classes)

    def save(
        self,
        trainer: Trainer,
        ensemble: EnsembleState,
        report: Callable[[], NoiseReport],
        interrupted: bool,
    ) -> None:
        """At most once after each `start`."""
        folder, self._log_dir = self._log_dir, None
        if folder is None or not ensemble.epochs:
            return
        if self._publisher.is_wanted(trainer):
            with only_warn("HSTEnsemble could not save its report"):
                self.report_dir = self._publisher.publish(
                    {"report": report()}, trainer.loggers, folder, self.step, interrupted
                )


class ExceptionRelay(Callback):
    """Tells an ensemble that its run broke off, which Lightning tells only callbacks."""

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if break_off := getattr(pl_module, "_symnoise_break_off", None):
            break_off()
