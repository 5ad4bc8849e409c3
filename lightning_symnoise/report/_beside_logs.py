"""Save a report beside a run's logs, which may be on a remote file system."""

import itertools
import tempfile
from pathlib import Path

import fsspec

from lightning_symnoise.report._report import NoiseReport


def save_beside(report: NoiseReport, log_dir: str) -> str:
    """Write into a new folder, so that no earlier report or edited CSV is overwritten."""
    files, _ = fsspec.url_to_fs(log_dir)
    names = itertools.chain(["symnoise"], (f"symnoise-{n}" for n in itertools.count(2)))
    folders = (f"{log_dir.rstrip('/')}/{name}" for name in names)
    folder = next(folder for folder in folders if not files.exists(folder))
    if "local" in files.protocol:
        _write(report, Path(fsspec.url_to_fs(folder)[1]))
    else:
        with tempfile.TemporaryDirectory() as draft:
            _write(report, Path(draft))
            files.put(f"{draft}/", f"{folder}/", recursive=True)
    return folder


def announcement(author: str, report: NoiseReport, folder: str) -> str:
    lines = [
        f"{author}: {int(report.flagged.sum()):,} suspects among {len(report):,} rows. "
        f"The report is in {folder}",
        *(f"{author} warns: {warning.message}" for warning in report.warnings),
    ]
    return "\n".join(lines)


def _write(report: NoiseReport, folder: Path) -> None:
    report.save(folder / "report.safetensors")
    report.to_csv(folder / "report.csv")
