"""The figures that the page opens with."""

from typing import TYPE_CHECKING, Any

from lightning_symnoise.report._confusion import class_counts, confused_pairs
from lightning_symnoise.report._rows import class_name, judged
from lightning_symnoise.report._summary import looks_clean, rate_range
from lightning_symnoise.report._types import Action

if TYPE_CHECKING:
    from lightning_symnoise.report._report import NoiseReport

_LISTED = 5


def overview(report: "NoiseReport") -> dict[str, Any]:
    rows, wrong = class_counts(report)
    # A class of a few rows reaches a high rate by chance, so large ones are chosen first.
    chosen = (wrong / (rows + 10)).argsort(descending=True, stable=True)[:_LISTED].tolist()
    rates = {k: float(wrong[k] / rows[k]) for k in chosen if wrong[k] >= 0.5}
    return {
        "report": report,
        "command": "table" in report._data,  # made by `symnoise audit`
        "rate_range": rate_range(report),
        "clean": looks_clean(report),
        "flags": report.cut(),
        "judged": int(judged(report).sum()),
        "proposed": {
            action.name.lower(): int((report.action == action).sum())
            for action in Action
            if action != Action.KEEP
        },
        "noisiest": sorted(rates.items(), key=lambda pair: -pair[1]),
        "pairs": [pair for pair in confused_pairs(report, _LISTED) if pair[2] > 0.5],
        "name": lambda number: class_name(report, number),
    }
