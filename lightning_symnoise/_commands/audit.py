"""``symnoise audit``: from a file or a folder to a report and its review page."""

import os
import shlex
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from lightning_symnoise._audit import audit
from lightning_symnoise._commands.downloads import read_download
from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.plan import AuditPlan, make_plan
from lightning_symnoise._embedding import IMAGE_MODEL, TEXT_MODEL
from lightning_symnoise._export import summarise, write_csv
from lightning_symnoise._report import ReportWarning, ids_at
from lightning_symnoise._review import Fixes, decisions_of, with_fixes
from lightning_symnoise._tables import Kind, build_matrix, doubts, homes, read_table
from lightning_symnoise.report import NoiseReport

_FILES = ("report.safetensors", "report.csv", "report.html")


def audit_path(path: Path, out: Path, settings: AuditOptions, fixes_path: Path | None) -> None:
    saved, ranked, page = (out / name for name in _FILES)
    earlier = _earlier_report(out, [path] if fixes_path is None else [path, fixes_path])
    fixes = None if fixes_path is None else read_download(fixes_path)
    if fixes is not None and fixes_path is not None:
        settings = settings.after(AuditOptions.stored_in(fixes.data, fixes_path))
    if path.is_dir():
        settings = replace(settings, label="label")
    table = read_table(path, settings.label, settings.sheet, settings.encoding)
    plan = make_plan(table, path, settings)
    settings = replace(settings, label=plan.label, digest=table.digest())
    print(f"Read {len(table):,} rows from {path}.\n{plan}\n", flush=True)

    if fixes is not None and not _is_of(fixes, settings) and plan.id is None:
        raise ValueError(
            f"{path} has changed since {fixes_path} was made, and has no ids by which to match "
            "the rows. Audit the table that the fixes were made for, or leave out --fixes."
        )
    kept = None if earlier is None else _decisions_in(earlier)
    if kept is not None and kept.decisions and not _is_of(kept, settings):
        raise FileExistsError(
            f"{saved} holds a person's decisions on other data. Choose another folder for --out."
        )
    out.mkdir(parents=True, exist_ok=True)
    if fixes is not None and earlier is not None and earlier._data["table"] == settings.given():
        print(f"Reusing {saved}, which has the same data and options.\n")
        report, kept = earlier, None
    else:
        report = _judge(plan, settings)
    if fixes is not None and path.is_dir() and not _is_of(fixes, settings):
        fixes = _follow_images(fixes, report)
    for one in (kept, fixes):
        if one is not None and one.decisions:
            report = with_fixes(report, _by_position(one, report) if _is_of(one, settings) else one)

    # This file goes first, because it marks the other two as ours.
    report.save(saved)
    write_csv(report, ranked, by_name=True)
    report.to_html(page, samples=plan.sample)
    print(
        f"{summarise(report, python=False)}\n\n"
        f"Review page:   {page}\n"
        f"Ranked rows:   {ranked}\n"
        f"Saved report:  {saved}\n\n"
        f"{_next_steps(path, out, fixes_path)}"
    )


def _next_steps(path: Path, out: Path, fixes: Path | None) -> str:
    whole = Path(os.path.abspath(path))
    copy, download = f"{whole.stem}-fixed{whole.suffix}", fixes or "fixes.json"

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


def _judge(plan: AuditPlan, settings: AuditOptions) -> NoiseReport:
    has_images = any(role.kind is Kind.IMAGES for role in plan.used)
    text_model = TEXT_MODEL if has_images else settings.model or TEXT_MODEL
    report = audit(
        build_matrix(plan.used, text_model, settings.model or IMAGE_MODEL),
        plan.labels,
        seed=settings.seed or 0,
        groups=plan.groups,
        trusted_classes=plan.trusted,
        ids=plan.ids,
    )
    notes = [ReportWarning(*one) for one in doubts(plan.table.texts(plan.label))]
    return replace(report, warnings=(*notes, *report.warnings), _data={"table": settings.given()})


def _decisions_in(report: NoiseReport) -> Fixes:
    decisions = tuple(decisions_of(report))
    return Fixes(report.fingerprint, len(report), report.class_names, report._data, decisions)


def _is_of(fixes: Fixes, settings: AuditOptions) -> bool:
    return AuditOptions.of(fixes.data["table"]).same_table(settings)


def _by_position(fixes: Fixes, report: NoiseReport) -> Fixes:
    """On the very same table, decisions hold even if another column now gives the ids."""
    if fixes.fingerprint == report.fingerprint or fixes.rows != len(report):
        return fixes
    ids = ids_at(report, torch.arange(len(report)))
    decisions = tuple(one._replace(id=str(ids[one.index])) for one in fixes.decisions)
    return replace(fixes, fingerprint=report.fingerprint, decisions=decisions)


def _follow_images(fixes: Fixes, report: NoiseReport) -> Fixes:
    """An image's id is its path, which ``symnoise apply`` changed when it relabelled it."""
    ids, names = set(ids_at(report, torch.arange(len(report)))), fixes.class_names or ()
    decisions = []
    for one in fixes.decisions:
        if one.action == "relabel" and one.id not in ids and one.target < len(names):
            places = (
                place.as_posix() for place in islice(homes(Path(one.id), names[one.target]), 2)
            )
            # The second name is only ever given when another image had the first.
            one = one._replace(id=[one.id, *(place for place in places if place in ids)][-1])
        decisions.append(one)
    return replace(fixes, decisions=tuple(decisions))
