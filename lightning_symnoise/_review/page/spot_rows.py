"""The rows that the page's spot check asks about."""

from dataclasses import replace

import torch

from lightning_symnoise._report import BaseReport, in_doubt
from lightning_symnoise._review.calibration import spot_check

_ROUND = 200


def spot_rows(report: BaseReport) -> tuple[list[int], int]:
    """Earlier answers and then the rows to ask, and how many answers make a whole spot check."""
    earlier = report.checked[in_doubt(report)[report.checked]].tolist()
    # The draw of the first page, so that a rewritten one goes on with the same rows.
    first = spot_check(_unreviewed(report), _ROUND).tolist()
    further = spot_check(report, _ROUND).tolist() if earlier else []
    rows = list(dict.fromkeys([*earlier, *first, *further]))[: len(earlier) + _ROUND]
    return rows, max(len(earlier), len(first))


def _unreviewed(report: BaseReport) -> BaseReport:
    if report._uncalibrated is None:
        return report
    none = torch.empty(0, dtype=torch.long)
    nobody = dict.fromkeys(("checked", "answers", "decided", "decisions", "disputed"), none)
    return replace(report, score=report._uncalibrated.score, **nobody)  # type: ignore[arg-type]
