"""What HSTEnsemble gives out while it runs: each epoch's curves, and the report at the end."""

from collections.abc import Callable, Sequence

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_symnoise._builders import final_probes
from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging import Publisher, hst_curves, publish_curves
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Predictions
from lightning_symnoise._state import EnsembleState, ProbeCache


class EnsembleOutputs(Publisher):
    """Nothing in here ends a run."""

    def __init__(self, save_report: bool, log_samples: bool) -> None:
        super().__init__("HSTEnsemble", "hst", save_report, log_samples)
        self._probes = ProbeCache()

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
        return final_probes(ensemble.features, ensemble.labels, ensemble.num_classes, self._probes)

    def finish(
        self,
        trainer: Trainer,
        ensemble: EnsembleState,
        report: Callable[[], BaseReport],
        interrupted: bool,
    ) -> None:
        if ensemble.epochs and self.is_wanted(trainer):
            with only_warn("HSTEnsemble could not save its report"):
                self.publish({"report": report()}, trainer.loggers, interrupted)
        self.log_dir = None


class ExceptionRelay(Callback):
    """Tells an ensemble that its run broke off, which Lightning tells only callbacks."""

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if break_off := getattr(pl_module, "_symnoise_break_off", None):
            break_off()
