"""The figures that the page opens with."""

from typing import Any

from lightning_symnoise._export import looks_clean, rate_range
from lightning_symnoise._report import (
    Action,
    BaseReport,
    class_name,
    confused_pairs,
    cut,
    judged,
    noisiest_classes,
)

_LISTED = 5


def overview(report: BaseReport) -> dict[str, Any]:
    return {
        "report": report,
        "command": "table" in report._data,  # made by `symnoise audit`
        "rate_range": rate_range(report),
        "clean": looks_clean(report),
        "flags": cut(report),
        "judged": int(judged(report).sum()),
        "proposed": {
            action.name.lower(): int((report.action == action).sum())
            for action in Action
            if action != Action.KEEP
        },
        "noisiest": noisiest_classes(report, _LISTED),
        "pairs": [pair for pair in confused_pairs(report, _LISTED) if pair[2] > 0.5],
        "name": lambda number: class_name(report, number),
    }
