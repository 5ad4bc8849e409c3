"""The figures that the page opens with."""

from typing import Any

from lightning_symnoise._export import looks_clean, rate_range
from lightning_symnoise._report import BaseReport, judged, noisiest_classes, rows_line, settled

_LISTED = 5


def overview(report: BaseReport) -> dict[str, Any]:
    decided = settled(report)[0]
    left = report.score.double().index_fill(0, decided, 0)
    suspects = report.flagged.index_fill(0, decided, False)
    found = float(left[suspects].sum())
    return {
        "report": report,
        "command": "table" in report._data,  # made by `symnoise audit`
        "rows_line": rows_line(report),
        "rate_range": rate_range(report),
        "clean": looks_clean(report),
        "judged": int(judged(report).sum()),
        "settled": len(decided),
        "suspects": int(suspects.sum()),
        "found": found,
        "recall": found and found / float(left.sum()),
        "noisiest": noisiest_classes(report, _LISTED) if report._parts is None else [],
        "task": report._parts and report.task,
    }
