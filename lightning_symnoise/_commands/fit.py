"""``symnoise fit``: LightningCLI, for an HSTEnsemble or for a model that a CRTCallback watches."""

import sys
import warnings
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.cli import LightningCLI

from lightning_symnoise._files import atomic_write
from lightning_symnoise.callbacks import CRTCallback
from lightning_symnoise.ensemble import HSTEnsemble

Reporter = CRTCallback | HSTEnsemble


def fit(arguments: list[str]) -> None:
    # A console script doesn't look in the working folder, where a user's own classes are.
    sys.path.append(str(Path.cwd()))
    # These are about how we call Lightning and how it calls jsonargparse, not about the run.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning.pytorch.cli")
    _CLI(
        args=["fit", *arguments],
        parser_kwargs={
            "prog": "symnoise",
            "fit": {
                "usage": "symnoise fit --config FILE [--SECTION.KEY VALUE ...]",
                "description": "Train from a config file, and report the suspect labels.",
            },
        },
        auto_configure_optimizers=False,
        # Lightning's own refuses a second run wherever the log folder is not versioned, as with
        # W&B or without a logger. The config is saved beside the report instead.
        save_config_callback=None,
    )


class _CLI(LightningCLI):
    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {"fit": LightningCLI.subcommands()["fit"]}

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        callbacks = self.config_init["fit"]["trainer"].get("callbacks") or []
        callbacks = [*callbacks] if isinstance(callbacks, list) else [callbacks]
        self._reporters = [one for one in (self.model, *callbacks) if isinstance(one, Reporter)]
        if not self._reporters:
            self._reporters.append(crt := CRTCallback())
            callbacks.append(crt)
        handover = _TrueLabels(self._reporters)
        return super().instantiate_trainer(**kwargs, callbacks=[handover, *callbacks])

    def after_fit(self) -> None:
        if not self.trainer.is_global_zero:
            return
        config = yaml.safe_dump(self.config_dump, sort_keys=False)
        for reporter in self._reporters:
            print(f"\n{reporter.report()}")
            if reporter.report_dir is not None:
                with atomic_write(Path(reporter.report_dir, "config.yaml")) as file:
                    file.write(config.encode())
                print(f"\nThe report and this run's config are in {reporter.report_dir}")


class _TrueLabels(Callback):
    """Hands over a data module's ``true_labels``, which may not exist before its ``setup``."""

    def __init__(self, reporters: list[Reporter]) -> None:
        self._reporters = reporters

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        for reporter in self._reporters:
            if reporter.true_labels is None:
                reporter.true_labels = getattr(data, "true_labels", None)
