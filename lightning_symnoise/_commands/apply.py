"""``symnoise apply``: a corrected copy of a table or of a folder of images."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_symnoise._commands.downloads import existing, read_download
from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.rows import table_rows
from lightning_symnoise._commands.targets import label_columns, targets_of, write_edited
from lightning_symnoise._datasets import without_zeros
from lightning_symnoise._relabel import targets_and_weights
from lightning_symnoise._report import (
    Action,
    Record,
    disputed_line,
    missed_line,
    settled,
    unapplied_line,
)
from lightning_symnoise._review import (
    GONE,
    NO_DIGESTS,
    Fixes,
    Labelled,
    Numbering,
    OtherDataError,
    Placed,
    entries_for,
    fits,
    fixes_of,
    is_report,
    placed,
    standing,
)
from lightning_symnoise._tables import Edits, donors, ending, read_table, write_copy
from lightning_symnoise.report import NoiseReport

_DECIDED = "as the fixes file decides. Suspects that nobody decided were left as they are."


def apply_fixes(path: Path, source: Path, out: Path, policy: Any = "actions") -> None:
    if os.path.lexists(out):
        raise FileExistsError(f"{out} already exists, and is never replaced. Choose another --out.")
    if path.is_file() and ending(out).lower() != ending(path).lower():
        raise ValueError(f"The copy has the format of {path}, so --out must end in {ending(path)}.")
    if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
        raise ValueError(f"{out} lies inside {path}. Put the copy beside it.")
    report = NoiseReport.load(source) if is_report(existing(source)) else None
    fixes = read_download(source) if report is None else fixes_of(report)
    data = fixes.identity.data
    settings = AuditOptions.stored_in(data, source)
    table = read_table(path, settings.reading)
    columns = label_columns(table, settings, "the labels")
    label, targets = columns[0], targets_of(table, columns, settings) if settings.task else None
    id_ = data.get("id_field") if data.get("id_field") in table.columns else None
    settings = replace(settings, label=label, digest=table.digest())
    rows = table_rows(table, settings, id_, bool(data.get("id_is_input")), targets)
    try:
        if "id_field" not in data and settings.digest != data["table"]["digest"]:
            raise OtherDataError(NO_DIGESTS)
        now = standing(fixes.record, placed(fixes, rows))
    except OtherDataError as error:
        # They may have been made on another reading of this very file.
        cause = " ".join([str(error), *table.notes[:2]])
        raise ValueError(f"{path} is not the data that {source} was made for. {cause}") from None

    found, notes = ([], [_DECIDED]) if report is None else _proposed(report, policy, fixes, rows)
    classes = {one.row: one.target for one in found} | now.answers | now.decided
    for row in now.disputed:
        classes.pop(row, None)
    dropped = {row for row, k in classes.items() if k < 0}
    if targets is None:
        holders, names = donors(table.texts(label)), rows.class_names or ()
        moved: dict[int, Any] = {
            row: holders[names[k]] for row, k in classes.items() if k not in (-1, rows.labels[row])
        }
        write_copy(table, settings.reading, Edits(label, moved, dropped), out)
    else:
        edits = {one.row: targets.rounded(one.edits) for one in found}
        edits |= {row: views[0].edits for row, views in now.views.items()}
        moved = {row: edits[row] for row, k in classes.items() if k > 0}
        write_edited(table, settings, targets, moved, dropped, out)
    notes += [table.caveat] * bool(table.caveat)
    if now.disputed:
        notes.append(disputed_line(len(now.disputed)))
    notes += [unapplied_line(now.unapplied)] * bool(now.unapplied)
    print(
        f"Wrote {out} with {len(table) - len(dropped):,} rows: {len(moved):,} relabelled and "
        f"{len(dropped):,} dropped, " + "\n".join(notes)
    )


def _proposed(
    report: NoiseReport, policy: Any, fixes: Fixes, rows: Labelled
) -> tuple[list[Placed], list[str]]:
    """They find their rows as decisions do, but hold only as long as a row has its label."""
    targets, weights = targets_and_weights(report, policy)
    changed = ((targets >= 0) | (weights == 0)).index_fill(0, settled(report)[0], False)
    wanted = changed.nonzero()[:, 0]
    entries = tuple(
        one._replace(dataset=fixes.main) for one in entries_for(report, wanted, targets[wanted])
    )
    if (parts := report._parts) is not None:
        entries = tuple(
            one._replace(edits=parts.proposed(one.index)) if one.to else one for one in entries
        )
    found = placed(Fixes(Record(fixes.record.datasets, entries), fixes.main), rows)
    before, now = ([*map(without_zeros, one.class_names or ()), ""] for one in (report, rows))

    def holds(one: Placed) -> bool:
        if parts is None or rows.parts is None:
            return before[one.decision.label] == now[rows.labels[one.row]]
        numbering = Numbering(rows.parts.task, rows.class_names)
        given = numbering.given(parts.given(one.decision.index), fixes.identity)
        return fits(given, rows.parts.values(one.row))

    proposed = [one for one in found if one.target != GONE and holds(one)]
    note = f"as the report proposes under --policy {policy}"
    if decided := len(settled(report)[0]):
        notes = [f"{note}, with a person's decisions on {decided:,} of the rows."]
    else:
        notes = [
            f"{note}. It holds no decisions from the page; `symnoise audit --fixes` adds them."
        ]
    if waiting := int(((report.action == Action.REVIEW) & ~changed).sum()):
        notes.append(f"{waiting:,} suspects need a review, and were left as they are.")
    if missed := len(wanted) - len({one.row for one in proposed}):
        notes.append(missed_line(missed))
    return proposed, notes
