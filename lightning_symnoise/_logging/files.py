"""Save a report beside a run's logs, which may be on a remote file system."""

import itertools
import tempfile
from collections.abc import Mapping
from pathlib import Path

import fsspec

from lightning_symnoise._errors import only_warn
from lightning_symnoise._export import headline, write_csv
from lightning_symnoise._files import atomic_write
from lightning_symnoise._report import BaseReport, write_report
from lightning_symnoise._review import PAGE_ROWS, write_html
from lightning_symnoise._samples import texts_of


def save_beside(reports: Mapping[str, BaseReport], log_dir: str, name: str, pages: bool) -> str:
    """Write into a new folder, so that no earlier report or edited CSV is overwritten.

    Args:
        reports: By the stem of their files.
        pages: Whether each gets its review page too.
    """
    files, _ = fsspec.url_to_fs(log_dir)
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    folders = (f"{log_dir.rstrip('/')}/{one}" for one in names)
    folder = next(folder for folder in folders if not files.exists(folder))
    if "local" in files.protocol:
        write_files(reports, Path(fsspec.url_to_fs(folder)[1]), pages)
    else:
        with tempfile.TemporaryDirectory() as draft:
            write_files(reports, Path(draft), pages)
            files.put(f"{draft}/", f"{folder}/", recursive=True)
    return folder


def save_bytes(url: str, content: bytes) -> None:
    files, path = fsspec.url_to_fs(url)
    if "local" in files.protocol:
        with atomic_write(path) as file:
            file.write(content)
    else:
        files.pipe_file(path, content)


def announcement(author: str, report: BaseReport, folder: str) -> str:
    lines = [
        f"{author}: {headline(report)}. The report is in {folder}",
        *(f"{author} warns: {warning.message}" for warning in report.warnings),
    ]
    return "\n".join(lines)


def write_files(reports: Mapping[str, BaseReport], folder: Path, pages: bool) -> None:
    for stem, report in reports.items():
        write_report(report, folder / f"{stem}.safetensors")
    for stem, report in reports.items() if pages else ():
        with only_warn(f"The page {stem}.html could not be written"):
            write_html(report, folder / f"{stem}.html", max_rows=PAGE_ROWS)
    # After the pages, since the time for reading samples may not last for every row's text.
    for stem, report in reports.items():
        write_csv(report, folder / f"{stem}.csv", texts=texts_of(report))
