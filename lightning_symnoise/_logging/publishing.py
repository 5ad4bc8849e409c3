"""Where a report goes when a run ends, and where its samples may go with it."""

import re
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import rank_zero_info

from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging.files import announcement, save_beside
from lightning_symnoise._logging.loggers import is_wandb, log_dir, run_suffix
from lightning_symnoise._logging.wandb import log_report
from lightning_symnoise._report import AnyReport, BaseReport
from lightning_symnoise._samples import kept

_SECONDS_OF_READING = 10
_WANDB_RUN = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+")


@dataclass
class Publisher:
    """Sends a run's curves to the loggers, and its report beside the logs and to W&B.

    Attributes:
        author, prefix: The class that speaks, and the start of its keys.
        save: Whether to write beside the logs.
        log_samples: Whether samples may leave this machine.
        step: Where on the loggers' x-axis the run stands.
        log_dir: Set from the start of a fit until its report is out.
        report_dir: The folder that the latest fit saved its report in, if it saved one.
    """

    author: str
    prefix: str
    save: bool
    log_samples: bool
    step: int = 0
    log_dir: str | None = None
    report_dir: str | None = None
    folder_name: str = "symnoise"

    def __post_init__(self) -> None:
        if not isinstance(self.log_samples, bool):  # "no" must not count as consent
            raise TypeError(f"log_samples must be True or False, not {self.log_samples!r}.")

    def start(self, trainer: Trainer) -> None:
        """Every rank calls this, as the ranks agree on the log folder."""
        self.log_dir, self.report_dir = log_dir(trainer), None

    def is_wanted(self, trainer: Trainer) -> bool:
        """Whether this process owes a report, which takes seconds to make, to anyone."""
        owed = self.log_dir is not None and (self.save or any(map(is_wandb, trainer.loggers)))
        return owed and trainer.is_global_zero and not vars(trainer)["fast_dev_run"]

    def publish(
        self, reports: Mapping[str, BaseReport], loggers: list[Any], interrupted: bool
    ) -> None:
        """At most once after each `start`.

        Args:
            reports: By the stem of their files; the training set's is "report".
            interrupted: Whether the run broke off. No sample is then read, and nothing is drawn.
        """
        root, self.log_dir = self.log_dir or "", None
        clock = _Clock()
        shown = {stem: clock.limit(report) for stem, report in reports.items()}
        bare = {stem: replace(report, _samples=None) for stem, report in reports.items()}
        if self.save:
            with only_warn(f"{self.author} could not save its report"):
                private = not self.log_samples and not interrupted and _is_uploaded(root)
                folder = self.report_dir = save_beside(
                    bare if private or interrupted else shown,
                    root,
                    self.folder_name + run_suffix(loggers),
                    pages=not interrupted,
                )
                rank_zero_info(announcement(self.author, reports["report"], folder))
                if private:
                    rank_zero_info(
                        "That folder leaves this machine, so its files hold no samples. "
                        "log_samples=True adds them, and report().to_html(path) has them."
                    )
        sent = shown if self.log_samples and not interrupted else bare
        log_report(loggers, self.prefix, sent, self.step, interrupted)


class _Clock:
    """Reads each sample once, and none after slow storage has used up the time."""

    def __init__(self) -> None:
        self._spent = 0.0

    def limit(self, report: AnyReport) -> AnyReport:
        if (fetch := report._samples) is None:
            return report

        @cache
        def timed(row: int) -> Any:
            if self._spent > _SECONDS_OF_READING:
                return None
            start = time.monotonic()
            try:
                return kept(fetch(row))
            finally:
                self._spent += time.monotonic() - start
                if self._spent > _SECONDS_OF_READING:
                    warnings.warn(
                        f"Samples took over {_SECONDS_OF_READING} s to load, so some are left out "
                        "of what is saved and logged now. report().to_html(path) and to_csv(path) "
                        "have them all.",
                        stacklevel=1,
                    )

        return replace(report, _samples=timed)


def _is_uploaded(log_dir: str) -> bool:
    """Whether it is remote, or in W&B's folder, from where files are synced."""
    files, path = fsspec.url_to_fs(log_dir)
    if "local" not in files.protocol:
        return True
    inside = Path(path).resolve() / "symnoise"
    return any(
        _WANDB_RUN.fullmatch(folder.name)
        or (folder.name in ("wandb", ".wandb") and any(folder.glob("*run-*_*-*")))
        for folder in inside.parents
    )
