"""A report as the JSON that the page's scripts read."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import Action, BaseReport, by_score, columns, settled
from lightning_symnoise._review.page.duplicates_data import add_marks, list_sizes, other_lists
from lightning_symnoise._review.page.earlier import earlier_samples
from lightning_symnoise._review.page.examples import example_rows
from lightning_symnoise._review.page.parts_data import add_parts, masks_data, names_of
from lightning_symnoise._review.page.record_data import record_data
from lightning_symnoise._review.page.spot_range import range_data
from lightning_symnoise._review.page.spot_rows import spot_rows
from lightning_symnoise._samples import (
    Fields,
    Masks,
    Sentence,
    Text,
    Thumbnail,
    Viewable,
    viewables,
)

_TOP_CLASSES = 5
_LARGE_IMAGES, _SMALL_SIDE = 1000, 112  # rows further down the list get smaller images
_MOST_EXAMPLES, _EXAMPLE_TEXT, _EXAMPLE_FIELDS = 1000, 200, 8
_MOST_OTHERS = 2000  # near-duplicates, and as many outliers
_STEPS = {"crt": "epoch", "hst": "member", "pool": "run"}


def page_data(
    report: BaseReport, fetch: Callable[[int], Any] | None, max_rows: int, pages: Sequence[Path]
) -> dict[str, Any]:
    """Without ``fetch``, the samples come from those of the earlier ``pages`` that fit."""
    disputed = _mask(report, report.disputed)
    decided = _mask(report, settled(report)[0]) & ~disputed
    waiting = report.flagged & ~decided & ~disputed
    listed = torch.cat([by_score(report, group) for group in (disputed, waiting, decided)])
    suspects, omitted = listed[:max_rows].tolist(), listed[max_rows:]
    spot, spot_goal = spot_rows(report)
    others = other_lists(report, min(max_rows, _MOST_OTHERS))
    positions = list(
        dict.fromkeys(chain(spot, report.checked.tolist(), suspects, *others.values()))
    )
    rows = _rows(report, torch.tensor(positions, dtype=torch.long), decided)
    if report._parts is not None:
        add_parts(report, rows)
    add_marks(report, rows)
    record = record_data(report, positions)

    earlier = earlier_samples(pages if fetch is None else (), json.loads(record["header"]))
    most = min(_MOST_EXAMPLES, max_rows) if fetch is not None or earlier else 0
    typical = example_rows(report, suspects, positions, most)
    examples = _rows(report, torch.tensor(typical, dtype=torch.long), decided)
    samples = zip([*rows, *examples], viewables(fetch, [*positions, *typical]), strict=True)
    for place, (row, sample) in enumerate(samples):
        large = place < min(_LARGE_IMAGES, len(rows))
        row.update(_sample(sample, large) or earlier.get((row["index"], row["id"]), {}))

    actions = report.action[omitted[waiting[omitted]]]
    return {
        **record,
        "names": names_of(report),
        **({} if report._parts is None else {"absent": report._parts.task.absent}),
        "step": _STEPS.get(report.source, "model"),
        "steps": []
        if report._prediction_history is None
        else report._prediction_history.steps.tolist(),
        "rows": rows,
        "examples": _by_class(examples),
        "suspects": suspects,
        **others,
        "sizes": list_sizes(report),
        "omitted": len(omitted),
        "omitted_actions": {
            action.name.lower(): int((actions == action).sum())
            for action in Action
            if action != Action.KEEP
        },
        "spot": spot,
        "spot_goal": spot_goal,
        "range": range_data(report, spot),
    }


def _mask(report: BaseReport, rows: Tensor) -> Tensor:
    return torch.zeros(len(report), dtype=torch.bool).index_fill(0, rows, True)


def _rows(report: BaseReport, positions: Tensor, decided: Tensor) -> list[dict[str, Any]]:
    table, histories = columns(report, positions), _histories(report, positions)
    classes = report.top_classes[positions, :_TOP_CLASSES].tolist()
    weights = _percent(report.top_weights[positions, :_TOP_CLASSES])
    labels = report.labels[positions].tolist()
    # A decided row's columns repeat the person's word. The page shows our own opinion beside it.
    own, theirs = report._uncalibrated or report, decided[positions]
    scores = torch.where(theirs, own.score[positions], report.score[positions]).tolist()
    suggested = torch.where(theirs, own.suggested[positions], report.suggested[positions]).tolist()
    return [
        {
            "index": row,
            "id": str(table["id"][place]),
            "label": labels[place],
            "suggested": suggested[place],
            "score": round(scores[place], 2),  # as it is shown, so that the filter agrees
            "action": None if is_theirs else table["action"][place],
            "top": [top for top in zip(classes[place], weights[place], strict=True) if top[0] >= 0],
            **histories.get(row, {}),
        }
        for place, (row, is_theirs) in enumerate(zip(table["index"], theirs.tolist(), strict=True))
    ]


def _by_class(examples: list[dict[str, Any]]) -> dict[int, list[dict[str, Any]]]:
    """Of each example, only the little that the page shows of it."""
    parts = {"image": None, "text": _EXAMPLE_TEXT, "fields": _EXAMPLE_FIELDS}
    found: dict[int, list[dict[str, Any]]] = {}
    for row in examples:
        if part := next((part for part in parts if row.get(part)), None):
            shown = {"index": row["index"], "id": row["id"], part: row[part][: parts[part]]}
            found.setdefault(row["label"], []).append(shown)
    return found


def _histories(report: BaseReport, positions: Tensor) -> dict[int, dict[str, list[int]]]:
    if (history := report._prediction_history) is None:
        return {}
    shown = torch.isin(history.rows, positions)
    rows, chances = history.rows[shown].tolist(), _percent(history.chances[shown])
    parts = zip(rows, history.classes[shown].tolist(), chances, strict=True)
    return {row: {"classes": classes, "chances": chances} for row, classes, chances in parts}


def _percent(shares: Tensor) -> list[list[int]]:
    return (100 * shares.float().nan_to_num()).round().long().tolist()


def _sample(sample: Viewable | None, large: bool) -> dict[str, Any]:
    match sample:
        case Thumbnail(image):
            return {"image": _address(image, large)}
        case Sentence(text, words, placed):
            return {"words": words} | ({} if placed or not text else {"text": text})
        case Masks(image=under, sample=other):
            shown, layered = _sample(under, large), masks_data(sample)
            if "image" in (own := _sample(other, large)) and own["image"] != shown.get("image"):
                layered["under"] = shown["image"]
            return {**shown, **own, "masks": layered}
        case Text(text):
            return {"text": text}
        case Fields(values, thumbnail, text):
            # Pairs, because a browser would sort the names that are numbers.
            return {
                "fields": list(values.items()),
                **_sample(thumbnail, large),
                **_sample(text, large),
            }
    return {}


def _address(image: Any, large: bool) -> str:
    if not large:
        image = image.copy()
        image.thumbnail((_SMALL_SIDE, _SMALL_SIDE))
    # A tiny image is shown enlarged, where every artefact would show.
    side, file = max(image.size), io.BytesIO()
    image.save(file, "WEBP", lossless=side <= 28, quality=95 if side <= 64 else 75, method=2)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()
