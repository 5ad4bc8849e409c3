"""What ``symnoise audit`` makes of a table, settled before anything slow begins."""

import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._datasets import open_image
from lightning_symnoise._tables import Kind, Role, Table, assign_roles, class_of, find_name, listing

_NOTES_SHOWN = 50


@dataclass
class AuditPlan:
    """``label``, ``id`` and ``group`` are columns' names. ``roles`` has all other columns."""

    table: Table
    label: str
    labels: list[str]
    id: str | None
    group: str | None
    trusted: list[str]
    roles: dict[str, Role]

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

    def __str__(self) -> str:
        classes = sorted(set(self.labels) - {""})
        empty = f", and {n:,} empty" if (n := self.labels.count("")) else ""
        lines = [f"Labels: {self.label!r}, {len(classes):,} classes ({listing(classes)}){empty}"]
        lines += [f"Ids: {self.id!r}"] * (self.id is not None)
        lines += [f"Groups: {self.group!r}"] * (self.group is not None)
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
    label = table.find(settings.label, "--label")
    labels = [class_of(cell) for cell in table.texts(label)]
    _check_classes(label, labels)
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
    others = [name for name in table.columns if name not in (label, group)]
    wanted = set(chosen or table.features or others) - ignored
    folder = path if path.is_dir() else path.parent
    flat = [name for name in others if np.ndim(table.columns[name][0]) == 0]
    read = [name for name in others if name in wanted or (name in flat and not chosen)]
    found = assign_roles(table, read, labels, folder, set(chosen))
    if id_ is None:
        named = (
            name
            for name, role in found.items()
            if name in flat and role.kind in (Kind.ID, Kind.IMAGES)
        )
        id_ = next((name for name in named if _names_rows(table, name)), None)
    roles = {name: found[name] if name in wanted else Role(Kind.UNCHOSEN) for name in others}
    if id_ in roles and roles[id_].kind is not Kind.IMAGES:
        del roles[id_]
    plan = AuditPlan(table, label, labels, id_, group, trusted, roles)
    if not plan.used:
        raise ValueError(f"No column describes the rows. Name some with --columns.\n{plan}")
    return plan


def _names_rows(table: Table, name: str) -> bool:
    return len({cell.strip() for cell in table.texts(name)} - {""}) == len(table)


def _check_classes(label: str, labels: list[str]) -> None:
    """`audit` checks this too, but only after the embedding has taken its time."""
    classes, sizes = np.unique(np.array([one for one in labels if one], object), return_counts=True)
    if len(classes) < 2:
        raise ValueError(f"An audit needs two classes or more, but {label!r} has {len(classes)}.")
    if 2 * (sizes == 1).sum() > sizes.sum():
        raise ValueError(
            f"Most values of {label!r} occur only once ({listing(classes, 3)}), so they look like "
            "ids or measurements rather than classes."
        )
