"""``symnoise audit``: from a file or a folder to a report and its review page."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock

from lightning_symnoise._audit import audit, check_classes
from lightning_symnoise._commands.downloads import existing, read_download
from lightning_symnoise._commands.folders import check_writable
from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.plan import AuditPlan, make_plan
from lightning_symnoise._commands.rows import following_images, table_rows
from lightning_symnoise._commands.splits import splits_of
from lightning_symnoise._datasets import encode
from lightning_symnoise._export import summarise, write_csv
from lightning_symnoise._maths import chosen_device
from lightning_symnoise._review import (
    Labelled,
    OtherDataError,
    download_name,
    fixes_of,
    is_report,
    placed,
    unreviewed,
    with_fixes,
)
from lightning_symnoise._tables import Kind, build_matrix, ending, read_table
from lightning_symnoise._tasks import MULTICLASS
from lightning_symnoise.report import NoiseReport

_FILES = ("report.safetensors", "report.csv", "report.html")


def audit_path(
    path: Path, out: Path, settings: AuditOptions, fixes_path: Path | None, device: str = "auto"
) -> None:
    chosen_device(device)  # refuses it before anything is read
    check_writable(out, "--out")
    saved, ranked, page = (out / name for name in _FILES)
    inputs = [path] if fixes_path is None or is_report(existing(fixes_path)) else [path, fixes_path]
    earlier = _earlier_report(out, inputs)
    fixes = None if fixes_path is None else read_download(fixes_path)
    if settings.label is not None and settings.labels is not None:
        raise ValueError("Pass --label for one column or --labels for several, but not both.")
    if path.is_dir() and (settings.labels or settings.task not in (None, MULTICLASS)):
        raise ValueError(
            "A folder gives each image one class. For tags or numbers, audit a table that has "
            "them beside a column of the images' paths."
        )
    if fixes is not None and fixes_path is not None:
        settings = settings.after(AuditOptions.stored_in(fixes.identity.data, fixes_path))
    if path.is_dir():
        settings = replace(settings, label="label")
    table = read_table(path, settings.reading)
    plan = make_plan(table, path, settings)
    settings = replace(settings, label=plan.label, task=plan.task, digest=table.digest())
    print(f"Read {len(table):,} rows from {path}.\n{plan}\n", flush=True)

    rows = table_rows(table, settings, plan.id, plan.id in plan.roles, plan.targets)
    if plan.targets is None:
        check_classes(torch.from_numpy(rows.labels))
    if fixes is not None and path.is_dir():
        fixes = following_images(fixes, rows)
    if fixes is not None:
        placed(fixes, rows)
    _check_folder(earlier, rows, saved)
    out.mkdir(parents=True, exist_ok=True)
    if fixes is not None and earlier is not None and earlier._data["table"] == settings.given():
        print(f"Reusing {saved}, which has the same data and options.\n")
        report = replace(unreviewed(earlier), _record=None)
    else:
        report = _judge(plan, settings, device)
    report = replace(report, _data=rows.data, _content=rows.content)

    with FileLock(out / ".lock"):
        # Another run may have written here in the meantime.
        earlier = _earlier_report(out, inputs)
        _check_folder(earlier, rows, saved)
        for one in (None if earlier is None else fixes_of(earlier), fixes):
            if one is not None and one.record.decisions:
                report = with_fixes(report, one)
        # This file goes first, because it marks the other two as ours.
        report.save(saved)
        write_csv(report, ranked, by_name=True, texts=_texts(plan))
        report.to_html(page, samples=plan.sample)
    print(
        f"{summarise(report, python=False)}\n\n"
        f"Review page:   {page}\n"
        f"Ranked rows:   {ranked}\n"
        f"Saved report:  {saved}\n\n"
        f"{_next_steps(path, out, fixes_path or download_name(report))}"
    )


def _texts(plan: AuditPlan) -> Callable[[list[int]], list[str]] | None:
    if not (columns := [role.values for role in plan.used if role.kind is Kind.TEXT]):
        return None
    return lambda rows: ["\n".join(filter(None, (one[row] for one in columns))) for row in rows]


def _next_steps(path: Path, out: Path, download: Path | str) -> str:
    whole = Path(os.path.abspath(path))
    copy = f"{whole.name.removesuffix(ending(whole))}-fixed{ending(whole)}"

    def command(name: str, source: object, target: object) -> str:
        return shlex.join(map(str, ["symnoise", name, path, "--fixes", source, "--out", target]))

    return (
        "Settle the suspects or do a spot check on the page, and download the fixes. Then run\n"
        f"  {command('audit', download, out)}\n"
        "to bring this report up to date. For a copy with your decisions alone, run\n"
        f"  {command('apply', download, copy)}\n"
        "or, for one with this report's proposals and the decisions that it has been given,\n"
        f"  {command('apply', out / _FILES[0], copy)}"
    )


def _earlier_report(out: Path, inputs: list[Path]) -> NoiseReport | None:
    """This command may replace its own results, and nothing else."""
    if not (taken := [out / name for name in _FILES if (out / name).exists()]):
        return None
    for file in taken:
        if any(one.exists() and file.samefile(one) for one in inputs):
            raise FileExistsError(f"{file} is an input. Choose another folder for --out.")
    if taken[0].name == _FILES[0] and "table" in (report := NoiseReport.load(taken[0]))._data:
        return report
    raise FileExistsError(f"{out} already holds {taken[0].name}. Choose another folder for --out.")


def _judge(plan: AuditPlan, settings: AuditOptions, device: str) -> NoiseReport:
    names = encode(plan.labels).names if plan.targets is None else None
    report = audit(
        build_matrix(plan.used, settings.model, device, names),
        plan.given,
        seed=settings.seed or 0,
        groups=plan.groups,
        trusted_classes=plan.trusted,
        ids=plan.ids,
        task=plan.task or MULTICLASS,
        device=device,
        splits=splits_of(plan.table, plan.split, plan.ids),
    )
    return replace(report, warnings=plan.warnings(report.warnings))


def _check_folder(earlier: NoiseReport | None, rows: Labelled, saved: Path) -> None:
    if earlier is not None and (kept := fixes_of(earlier)).record.decisions:
        try:
            placed(kept, rows)
        except OtherDataError:
            raise FileExistsError(
                f"{saved} holds a person's decisions on other data. Choose another --out."
            ) from None
