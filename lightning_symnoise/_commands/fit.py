"""``symnoise fit``: LightningCLI, for an HSTEnsemble or for a model that a CRTCallback watches."""

import sys
import warnings
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_symnoise._commands.folders import check_writable
from lightning_symnoise._logging import log_dir, save_bytes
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
        settings = self.config_init["fit"]["trainer"]
        callbacks = settings.get("callbacks") or []
        callbacks = [*callbacks] if isinstance(callbacks, list) else [callbacks]
        self._reporters = [one for one in (self.model, *callbacks) if isinstance(one, Reporter)]
        if not self._reporters:
            self._reporters.append(crt := CRTCallback())
            callbacks.append(crt)
        own_bar = any(isinstance(one, ProgressBar) for one in callbacks)
        if settings.get("enable_progress_bar") is None and not own_bar:
            kwargs["enable_progress_bar"] = sys.stdout.isatty()
        ours = [_TrueLabels(self._reporters), _LogFolder(self._reporters)]
        return super().instantiate_trainer(**kwargs, callbacks=[*ours, *callbacks])

    def after_fit(self) -> None:
        if self.trainer.is_global_zero:
            self._finish()
        if self.trainer.received_sigterm:  # after the last step, where Lightning no longer looks
            raise SIGTERMException

    def _finish(self) -> None:
        config = yaml.safe_dump(self.config_dump, sort_keys=False)
        for reporter in self._reporters:
            print(f"\n{reporter.report()}")
            if reporter.report_dir is not None:
                save_bytes(f"{reporter.report_dir}/config.yaml", config.encode())
                print(f"\nThe report and this run's config are in {reporter.report_dir}")
        if any(_saves(one, self.trainer) and one.report_dir is None for one in self._reporters):
            raise OSError("The report could not be saved. The warning above gives the cause.")


def _saves(reporter: Reporter, trainer: Trainer) -> bool:
    return reporter._outputs.save and not vars(trainer)["fast_dev_run"]


class _LogFolder(Callback):
    """Refuses a run whose report, which is what the command is for, could not be saved."""

    def __init__(self, reporters: list[Reporter]) -> None:
        self._reporters = reporters

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder, saved = log_dir(trainer), any(_saves(one, trainer) for one in self._reporters)
        if saved and trainer.is_global_zero and "://" not in folder:
            check_writable(Path(folder).expanduser(), "--trainer.default_root_dir or the logger")


class _TrueLabels(Callback):
    """Hands over a data module's ``true_labels``, which may not exist before its ``setup``."""

    def __init__(self, reporters: list[Reporter]) -> None:
        self._reporters = reporters

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        for reporter in self._reporters:
            if reporter.true_labels is None:
                reporter.true_labels = getattr(data, "true_labels", None)
