"""A report as the JSON that the page's scripts read."""

import base64
import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import BaseReport, by_score, class_name, columns, settled
from lightning_symnoise._review.calibration import spot_check
from lightning_symnoise._review.page.record_data import record_data
from lightning_symnoise._samples import Fields, Text, Thumbnail, Viewable, viewables

_TOP_CLASSES = 5
_LARGE_IMAGES, _SMALL_SIDE = 1000, 112  # rows further down the list get smaller images
_STEPS = {"crt": "epoch", "hst": "member", "pool": "run"}


def page_data(
    report: BaseReport, fetch: Callable[[int], Any] | None, max_rows: int
) -> dict[str, Any]:
    decided = torch.zeros(len(report), dtype=torch.bool)
    decided[settled(report)[0]] = True
    listed = torch.cat([by_score(report, report.flagged & ~decided), by_score(report, decided)])
    suspects, spot = listed[:max_rows].tolist(), spot_check(report).tolist()
    positions = list(dict.fromkeys([*spot, *suspects]))
    rows = _rows(report, torch.tensor(positions, dtype=torch.long))
    for place, sample in enumerate(viewables(fetch, positions)):
        rows[place].update(_sample(sample, large=place < _LARGE_IMAGES))
    return {
        **record_data(report, positions),
        "names": [class_name(report, number) for number in range(report.num_classes)],
        "step": _STEPS.get(report.source, "model"),
        "steps": []
        if report._prediction_history is None
        else report._prediction_history.steps.tolist(),
        "rows": rows,
        "suspects": suspects,
        "omitted": len(listed) - len(suspects),
        "spot": spot,
    }


def _rows(report: BaseReport, positions: Tensor) -> list[dict[str, Any]]:
    table, histories = columns(report, positions), _histories(report, positions)
    classes = report.top_classes[positions, :_TOP_CLASSES].tolist()
    weights = _percent(report.top_weights[positions, :_TOP_CLASSES])
    labels, suggested = report.labels[positions].tolist(), report.suggested[positions].tolist()
    return [
        {
            "index": row,
            "id": str(table["id"][place]),
            "label": labels[place],
            "suggested": suggested[place],
            "score": round(table["score"][place], 3),
            "action": table["action"][place],
            "top": [top for top in zip(classes[place], weights[place], strict=True) if top[0] >= 0],
            **histories.get(row, {}),
        }
        for place, row in enumerate(table["index"])
    ]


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
