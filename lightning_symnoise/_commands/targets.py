"""What the commands do with a table of tags or of regression targets."""

from pathlib import Path

import numpy as np
import torch

from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._datasets import target_copies
from lightning_symnoise._report import Parts
from lightning_symnoise._scoring import duplicate_sets
from lightning_symnoise._tables import (
    Edits,
    Kind,
    Role,
    Table,
    Targets,
    listing,
    target_columns,
    task_of_columns,
    write_copy,
)
from lightning_symnoise._tasks import MULTICLASS, TASKS, Edit, MultiLabel, Regression


def label_columns(table: Table, settings: AuditOptions, flag: str = "--label") -> list[str]:
    if settings.labels is None:
        return [table.find(settings.label, flag)]
    return target_columns(table, settings.labels)


def targets_of(table: Table, columns: list[str], settings: AuditOptions) -> Targets | None:
    """None for classes."""
    task = settings.task or (MULTICLASS if settings.as_classes else task_of_columns(table, columns))
    if task in (None, MULTICLASS):
        if len(columns) > 1:
            raise ValueError("Classes stand in one column. Name it with --label.")
        return None
    if task not in (MultiLabel.name, Regression.name):
        raise ValueError(f"A table cannot have the task {task!r}.")
    if settings.trusted:
        raise ValueError(f"--trusted does not suit --task {task}.")
    targets = Targets(table, columns, task, settings.unlabelled or ())
    if np.isinf(targets.values).any():
        raise ValueError(f"A target in {listing(columns)} is infinite or beyond 1e38.")
    return targets


def targets_line(targets: Targets) -> str:
    values, columns = targets.values, listing(targets.columns)
    empty = f", and {n:,} empty" if (n := int(np.isnan(values).all(1).sum())) else ""
    if targets.task == Regression.name:
        return f"Labels: {columns}, regression with {values.shape[1]:,} output(s){empty}"
    tags = f" ({listing(targets.names)})" * (len(targets.columns) == 1)
    mean = np.nansum(values) / len(values)
    return f"Labels: {columns}, {values.shape[1]:,} tags{tags}, {mean:.2g} to a row{empty}"


def tag_sets(targets: Targets) -> list[str]:
    """A name for each row's set of tags, if those recur as classes do, to find columns of them."""
    sets = duplicate_sets(torch.from_numpy(targets.values))
    recur = targets.task == MultiLabel.name and 2 * len(sets.unique()) < len(sets)
    return list(map(str, sets.tolist())) if recur else [""] * len(sets)


def copies_of(targets: Targets, roles: dict[str, Role]) -> list[str]:
    """The columns of numbers that repeat a target."""
    names = [name for name, role in roles.items() if role.kind is Kind.NUMBERS]
    cells = np.array([roles[name].values for name in names]).reshape(
        len(names), len(targets.values)
    )
    return [names[k] for k in target_copies(cells.T, targets.values).nonzero()[0]]


def parts_of(targets: Targets) -> Parts:
    """The table's own targets, with no verdict on them."""
    task, values = TASKS[targets.task](len(targets.names)), torch.from_numpy(targets.values)
    kept = values.isfinite() if task.absent is None else values > task.absent
    (rows, parts), labels = kept.nonzero().T.int().contiguous(), values[kept]
    return Parts(task, rows, parts, labels, labels, torch.zeros_like(labels))


def write_edited(
    table: Table,
    settings: AuditOptions,
    targets: Targets,
    edits: dict[int, tuple[Edit, ...]],
    dropped: set[int],
    out: Path,
) -> None:
    def check(copy: Table) -> None:
        if gone := set(targets.columns) - copy.columns.keys():
            raise ValueError(f"It has no column {listing(gone)}.")
        read = Targets(copy, targets.columns, targets.task, settings.unlabelled or ())
        targets.check_copy(read, edits, dropped)

    changes = Edits(targets.columns[0], {}, dropped, targets.cells(edits))
    write_copy(table, settings.reading, changes, out, check)
