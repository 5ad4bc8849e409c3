"""``symnoise apply``: a corrected copy of a table or of a folder of images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lightning_symnoise._commands.downloads import read_download
from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._report import Action, settled
from lightning_symnoise._tables import Edits, class_of, donors, read_table
from lightning_symnoise.report import NoiseReport


class _Changes(NamedTuple):
    """``rows`` has each one's position, its class, and its new class or -1 to drop it."""

    data: dict[str, Any]
    names: Sequence[str]
    rows: list[tuple[int, int, int]]
    source: str


def apply_fixes(path: Path, fixes: Path, out: Path) -> None:
    if os.path.lexists(out):
        raise FileExistsError(f"{out} already exists, and is never replaced. Choose another --out.")
    if path.is_file() and out.suffix.lower() != path.suffix.lower():
        raise ValueError(f"The copy has the format of {path}, so --out must end in {path.suffix}.")
    changes = _proposed(fixes) if fixes.suffix.lower() == ".safetensors" else _decided(fixes)
    settings = AuditOptions.stored_in(changes.data, fixes)
    table = read_table(path, settings.label, settings.sheet, settings.encoding)
    if table.digest() != settings.digest:
        raise ValueError(
            f"{path} is not the data that {fixes} was made for: its rows were changed or "
            "reordered. Apply the fixes to the original, or audit this one."
        )
    label = table.find(settings.label, "the labels")
    cells = table.texts(label)
    holders, names = donors(cells), dict(enumerate(changes.names)) | {-1: ""}
    for row, old, new in changes.rows:
        known = row < len(cells) and class_of(cells[row]) == names.get(old)
        if not known or (new >= 0 and names.get(new) not in holders):
            raise ValueError(f"{fixes} is damaged: its decision on row {row} doesn't fit {path}.")
    moved = {row: holders[names[new]] for row, old, new in changes.rows if new not in (-1, old)}
    dropped = {row for row, _, new in changes.rows if new < 0}
    table.write(Edits(label, moved, dropped), out)
    print(
        f"Wrote {out} with {len(table) - len(dropped):,} rows: {len(moved):,} relabelled and "
        f"{len(dropped):,} dropped, {changes.source}."
    )


def _decided(path: Path) -> _Changes:
    fixes = read_download(path)
    rows = [(one.index, one.label, one.target) for one in fixes.decisions if one.action != "keep"]
    source = "as the fixes file decides. Suspects that nobody decided were left as they are"
    return _Changes(fixes.data, fixes.class_names or (), rows, source)


def _proposed(path: Path) -> _Changes:
    report = NoiseReport.load(path)
    targets = report.corrected.masked_fill(report.action == Action.DROP, -1)
    rows = ((report.action == Action.RELABEL) | (report.action == Action.DROP)).nonzero()[:, 0]
    changed = zip(rows.tolist(), report.labels[rows].tolist(), targets[rows].tolist(), strict=True)
    source = "as the report proposes"
    if decided := len(settled(report)[0]):
        source += f", with a person's decisions on {decided:,} rows"
    else:
        source += ". It holds no decisions from the page; `symnoise audit --fixes` adds them"
    if waiting := int((report.action == Action.REVIEW).sum()):
        source += f". {waiting:,} suspects need a review, and were left as they are"
    return _Changes(report._data, report.class_names or (), list(changed), source)
