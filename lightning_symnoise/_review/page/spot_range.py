"""What range.js needs to give the noise rate's range as `calibrate` would."""

from collections.abc import Sequence
from typing import Any

import torch

from lightning_symnoise._report import BaseReport, in_doubt, scores_of
from lightning_symnoise._scoring import portable_model


def range_data(report: BaseReport, positions: Sequence[int]) -> dict[str, Any]:
    """For answers on any of ``positions``, which must include the rows already checked."""
    doubted, rows = in_doubt(report), torch.tensor(positions, dtype=torch.long).unique()
    rows = rows[doubted[rows]]
    data = {"own": list(report.noise_rate_range), "rows": rows.tolist()}
    if not len(rows):
        return data
    # From the entry point's own verdict, so that no answer counts twice.
    own = scores_of(report, report._uncalibrated)
    share = int(doubted.sum()) / int(own.judged.sum())
    low, high = (min(end / share, 1.0) for end in own.rate_range)
    places = doubted.cumsum(0)[rows] - 1
    model = portable_model(own.chance[doubted], report.labels[doubted], places, (low, high))
    return {**data, "share": share, **model}
