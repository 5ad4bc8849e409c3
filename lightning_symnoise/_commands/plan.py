"""What ``symnoise audit`` makes of a table, settled before anything slow begins."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.splits import split_column
from lightning_symnoise._commands.targets import (
    copies_of,
    label_columns,
    tag_sets,
    targets_line,
    targets_of,
)
from lightning_symnoise._datasets import open_image
from lightning_symnoise._report import ReportWarning
from lightning_symnoise._tables import (
    Kind,
    Role,
    Table,
    Targets,
    assign_roles,
    check_classes,
    classes_of,
    doubts,
    find_name,
    listing,
)
from lightning_symnoise._tasks import MULTICLASS

_NOTES_SHOWN = 50
_LEAK, _TELLING = "labels_among_features", "column_gives_labels"


@dataclass
class AuditPlan:
    """``label``, ``id``, ``group`` and ``split`` are columns' names. ``roles`` has the others."""

    table: Table
    label: str
    labels: list[str]
    id: str | None
    group: str | None
    trusted: list[str]
    roles: dict[str, Role]
    targets: Targets | None = None
    split: str | None = None

    @property
    def task(self) -> str | None:
        return None if self.targets is None else self.targets.task

    @property
    def given(self) -> Any:
        """The labels as `audit` takes them."""
        if self.targets is None:
            return self.labels
        return pd.DataFrame(self.targets.values, columns=self.targets.names, copy=False)

    @property
    def used(self) -> list[Role]:
        return [role for role in self.roles.values() if role.kind.used]

    @property
    def ids(self) -> list[str] | None:
        return None if self.id is None else [one.strip() for one in self.table.texts(self.id)]

    @property
    def groups(self) -> list[str | None] | None:
        if self.group is None:
            return None
        return [cell.strip() or None for cell in self.table.texts(self.group)]

    def sample(self, row: int) -> Any:
        """What the page shows of a row: the columns that were used, as the file has them."""
        cells: dict[str, Any] = {}
        for name, role in self.roles.items():
            if role.kind is Kind.IMAGES:
                cells[name] = open_image(role.values[row])
            elif role.kind.used:
                cells[name] = self.table.columns[name][row]
        only = next(iter(cells.values()))
        return only if len(cells) == 1 and isinstance(only, np.ndarray) else cells

    def warnings(self, later: Iterable[ReportWarning]) -> tuple[ReportWarning, ...]:
        """Those about the file, and then the audit's, which knows no column by its name."""
        later = list(later)
        notes = [] if self.targets else list(doubts(self.table.texts(self.label), self.labels))
        if copies := [name for name, role in self.roles.items() if role.kind is Kind.LEAK]:
            cause = "would vouch for every label, as copies do, and were not used"
            notes.append((_LEAK, f"The columns {listing(copies)} {cause}."))
        codes, hides = (
            {one.code for one in later},
            "derived from the labels, it hides the wrong ones",
        )
        if telling := [name for name, role in self.roles.items() if role.telling]:
            cause = f"each give nearly every label. If one was {hides}: leave it out with --ignore."
            notes.append((_TELLING, f"The columns {listing(telling)} {cause}"))
        elif _TELLING in codes:
            cause = f"gives nearly every label. If it was {hides}: remove it from the file."
            notes.append((_TELLING, f"Part of a column {cause}"))
        if _LEAK in codes:
            notes.append((_LEAK, "Part of a column repeats the labels, and was not used."))
        others = (one for one in later if one.code not in (_LEAK, _TELLING))
        return *(ReportWarning(*one) for one in notes), *others

    def __str__(self) -> str:
        classes = sorted(set(self.labels) - {""})
        empty = f", and {n:,} empty" if (n := self.labels.count("")) else ""
        lines = [f"Labels: {self.label!r}, {len(classes):,} classes ({listing(classes)}){empty}"]
        lines = lines if self.targets is None else [targets_line(self.targets)]
        lines += [f"Ids: {self.id!r}"] * (self.id is not None)
        lines += [f"Groups: {self.group!r}"] * (self.group is not None)
        lines += [f"Splits: {self.split!r}"] * (self.split is not None)
        names = defaultdict(list)
        for name, role in self.roles.items():
            names[role.kind, role.note].append(name)
        for kind, note in sorted(names, key=lambda key: not key[0].used):
            title = f"Used {kind.value}" if kind.used else f"Left out ({kind.value})"
            lines.append(f"{title}: {listing(names[kind, note], 30)}" + f" ({note})" * bool(note))
        notes = self.table.notes
        lines += notes[:_NOTES_SHOWN]
        if len(notes) > _NOTES_SHOWN:
            lines.append(f"... and {len(notes) - _NOTES_SHOWN:,} more.")
        return "\n".join(
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ", **_WHOLE_WORDS)
            for line in lines
        )


_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


def make_plan(table: Table, path: Path, settings: AuditOptions) -> AuditPlan:
    if table.doubt:
        raise ValueError(table.doubt)
    try:
        columns = label_columns(table, settings)
    except ValueError as error:
        raise ValueError(f"{error} {table.hint}".strip()) from None
    label, targets = columns[0], targets_of(table, columns, settings)
    if targets is None:
        labels = classes_of(table.texts(label), settings.unlabelled or ())
        sure = settings.as_classes or settings.task == MULTICLASS or path.is_dir()
        check_classes(label, labels, bool(sure))
    else:
        labels = tag_sets(targets)
    id_ = None if settings.id is None else table.find(settings.id, "--id")
    group = None if settings.group is None else table.find(settings.group, "--group")
    if id_ is not None and not _names_rows(table, id_):
        raise ValueError(
            f"The column {id_!r} has repeated or empty cells, so it can't be --id. If rows that "
            "share a value belong together, use --group."
        )
    classes = sorted(set(labels) - {""})
    trusted = [find_name(one, classes, "--trusted", "label") for one in settings.trusted or ()]

    chosen = [table.find(name, "--columns") for name in settings.columns or ()]
    ignored = {table.find(name, "--ignore") for name in settings.ignore or ()}
    # The path of an image can be both its id and its content.
    others = [name for name in table.columns if name not in (*columns, group)]
    split = split_column(
        table, [name for name in table.columns if name not in (*columns, *chosen, *ignored)]
    )
    others = [name for name in others if name != split]
    wanted = set(chosen or table.features or others) - ignored
    folder = path if path.is_dir() else Path(settings.image_root or path.parent)
    flat = [name for name in others if np.ndim(table.columns[name][0]) == 0]
    read = [name for name in others if name in wanted or (name in flat and not chosen)]
    found = assign_roles(table, read, labels, folder, set(chosen))
    if targets is not None:
        found |= dict.fromkeys(copies_of(targets, found), Role(Kind.LEAK))
    if id_ is None:
        named = (
            name
            for name, role in found.items()
            if name in flat and role.kind in (Kind.ID, Kind.IMAGES, Kind.LOST_IMAGES)
        )
        id_ = next((name for name in named if _names_rows(table, name)), None)
    roles = {name: found[name] if name in wanted else Role(Kind.UNCHOSEN) for name in others}
    # Beside an embedding, or as --id, the name of a file is only a name.
    embedded = any(role.kind is Kind.VECTORS for role in roles.values())
    for name, role in roles.items():
        excused = embedded or (settings.id is not None and name == id_)
        if role.kind is Kind.IMAGES or (role.kind is Kind.LOST_IMAGES and not excused):
            _check_images(name, role.values)
    if id_ in roles and roles[id_].kind is not Kind.IMAGES:
        del roles[id_]
    plan = AuditPlan(table, label, labels, id_, group, trusted, roles, targets, split)
    if not plan.used:
        raise ValueError(f"No column describes the rows. Name some with --columns.\n{plan}")
    return plan


def _names_rows(table: Table, name: str) -> bool:
    return len({cell.strip() for cell in table.texts(name)} - {""}) == len(table)


def _check_images(name: str, paths: list[Path]) -> None:
    if lost := [row for row, path in enumerate(paths) if not path.is_file()]:
        raise ValueError(
            f"{len(lost):,} of the {len(paths):,} images in {name!r} were not found, such as "
            f"{paths[lost[0]]} at index {lost[0]}. Name the folder where their paths start with "
            f"--image-root, or audit the other columns with --ignore {shlex.quote(name)}."
        )
