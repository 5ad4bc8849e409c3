"""A table's rows as decisions know them."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_symnoise._commands.options import AuditOptions
from lightning_symnoise._commands.targets import parts_of
from lightning_symnoise._datasets import (
    Reader,
    content_of,
    digests,
    encode,
    of_files,
    reference_rows,
)
from lightning_symnoise._review import Fixes, Labelled, has_varied_targets, variety
from lightning_symnoise._tables import Table, Targets, classes_of, homes


def table_rows(
    table: Table,
    settings: AuditOptions,
    id_: str | None,
    is_input: bool,
    targets: Targets | None = None,
) -> Labelled:
    """``is_input`` says that the column ``id_`` holds more than a name: an image's path."""
    parts = None if targets is None else parts_of(targets)
    if targets is None:
        labels, names, _ = encode(
            classes_of(table.texts(settings.label or ""), settings.unlabelled or ())
        )
    else:
        labels, names = torch.from_numpy(targets.values).isfinite().any(1).long() - 1, targets.names
    ids = torch.arange(len(table)) if id_ is None else [one.strip() for one in table.texts(id_)]
    left_out = {settings.label, *(targets.columns if targets else ()), None if is_input else id_}
    data = {
        "table": settings.given(),
        "ids": "position" if id_ is None else "own",
        "id_field": id_,
        "id_is_input": is_input,
        **variety(ids, labels, reference_rows(ids, labels)),
    }
    content = content_of(_reader(table, left_out), ids, labels)
    names = names or []
    if parts is None:
        return Labelled(ids, content, data, labels.numpy(), names, len(names))
    data |= {"task": parts.task.name, "varied_labels": has_varied_targets(parts)}
    return Labelled(ids, content, data, labels.numpy(), names, max(len(names), 2), parts=parts)


def following_images(fixes: Fixes, rows: Labelled) -> Fixes:
    """A decision without a key knows its image by a path, which ``symnoise apply`` has changed."""
    ids, decisions = set(rows.ids), []
    for one in fixes.record.decisions:
        names = fixes.record.datasets[one.dataset].class_names or ()
        if (
            not one.key
            and one.action == "relabel"
            and one.id not in ids
            and one.target < len(names)
        ):
            places = (home.as_posix() for home in islice(homes(Path(one.id), names[one.target]), 2))
            # The second name is only ever given when another image had the first.
            one = one._replace(id=[one.id, *(place for place in places if place in ids)][-1])
        decisions.append(one)
    return fixes._replace(record=replace(fixes.record, decisions=tuple(decisions)))


def _reader(table: Table, left_out: set[str | None]) -> Reader:
    """Whatever the options choose, and in any order of the columns."""
    import pandas as pd

    if table.contents:
        return lambda rows: of_files(table.contents[row] for row in rows.tolist())
    columns: dict[str, Any] = {k: table.columns[k] for k in sorted(table.columns.keys() - left_out)}
    if len(columns) == 1 and isinstance(only := next(iter(columns.values())), np.ndarray):
        return lambda rows: digests(only[rows])

    def cells(column: Any, rows: np.ndarray) -> Any:
        if isinstance(column, list):
            return [column[row] for row in rows.tolist()]
        return column[rows] if column.ndim == 1 else digests(column[rows]).keys.astype(str)

    return lambda rows: digests(
        pd.DataFrame({name: cells(one, rows) for name, one in columns.items()}, dtype=object)
    )
