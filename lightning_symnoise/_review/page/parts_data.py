"""Targets with parts, and their samples, as the JSON that the page's scripts read."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from lightning_symnoise._report import BaseReport, class_name, kind_of_finding
from lightning_symnoise._samples import Masks, colour, layers
from lightning_symnoise._tasks import MultiLabel, Pixels, Regression

_UNNAMED = {MultiLabel.name: "tag", Regression.name: "output"}


def names_of(report: BaseReport) -> list[str]:
    word = _UNNAMED.get(report.task) if report.class_names is None else None
    size = report.num_classes if report._parts is None else report._parts.task.width
    return [f"{word} {k}" if word else class_name(report, k) for k in range(size)]


def add_parts(report: BaseReport, rows: list[dict[str, Any]]) -> None:
    """Give each row its target, and what we make of it whatever people have said."""
    parts, names = report._parts, names_of(report)
    assert parts is not None
    task, flagged = parts.task, (report._unreviewed or report).flagged
    for row in rows:
        place = row["index"]
        suspected = flagged[place] or row["action"] not in (None, "keep")
        edits = parts.proposed(place) if suspected else ()
        row["kinds"] = list(dict.fromkeys(kind_of_finding(task, one, names) for one in edits))
        if isinstance(task, Pixels):
            continue
        given = parts.given(place)
        row["given"] = [[k, _plain(one)] for k, one in given.items() if one != task.absent]
        row["proposed"] = [list(map(_plain, edit)) for edit in edits]
        if isinstance(task, Regression):
            expected = parts.suggested[parts.span(place)].tolist()
            row["expected"] = list(zip(given, expected, strict=True))


def _plain(value: float) -> float:
    return int(value) if abs(value) < 2**31 and value == int(value) else value


def masks_data(found: Masks) -> dict[str, Any]:
    shown = [one for one in (found.given, found.predicted) if one is not None]
    return {
        **{name: _address(layer) for name, layer in layers(found).items()},
        "legend": [
            [number, bytes(colour(number, found.background)).hex(), bool(number in found.given)]
            for number in np.unique(shown).tolist()
        ],
        "note": found.note,
    }


def _address(layer: Image.Image) -> str:
    file = io.BytesIO()
    layer.save(file, "WEBP", lossless=True, method=2)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()
