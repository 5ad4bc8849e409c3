"""Save a report beside a run's logs, which may be on a remote file system."""

import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path

import fsspec

from lightning_symnoise.report._report import NoiseReport


def save_beside(
    report: NoiseReport, log_dir: str, others: Mapping[str, NoiseReport] | None = None
) -> str:
    """Write into a new folder, so that no earlier report or edited CSV is overwritten.

    Args:
        others: More reports for that folder, by the stem of their files.
    """
    reports = {"report": report, **(others or {})}
    files, _ = fsspec.url_to_fs(log_dir)
    names = itertools.chain(["symnoise"], (f"symnoise-{n}" for n in itertools.count(2)))
    folders = (f"{log_dir.rstrip('/')}/{name}" for name in names)
    folder = next(folder for folder in folders if not files.exists(folder))
    if "local" in files.protocol:
        _write(reports, Path(fsspec.url_to_fs(folder)[1]))
    else:
        with tempfile.TemporaryDirectory() as draft:
            _write(reports, Path(draft))
            files.put(f"{draft}/", f"{folder}/", recursive=True)
    return folder


def announcement(author: str, report: NoiseReport, folder: str) -> str:
    lines = [
        f"{author}: {int(report.flagged.sum()):,} suspects among {len(report):,} rows. "
        f"The report is in {folder}",
        *(f"{author} warns: {warning.message}" for warning in report.warnings),
    ]
    return "\n".join(lines)


def _write(reports: Mapping[str, NoiseReport], folder: Path) -> None:
    for stem, report in reports.items():
        report.save(folder / f"{stem}.safetensors")
        report.to_csv(folder / f"{stem}.csv")
