"""A report's record of decisions as the JSON that the page's scripts read."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lightning_symnoise._report import BaseReport
from lightning_symnoise._review.decisions import record_of
from lightning_symnoise._review.fixes_file import header
from lightning_symnoise._review.identity import download_name, keys_of
from lightning_symnoise._review.matching import Labelled, place


def record_data(report: BaseReport, positions: Sequence[int]) -> dict[str, Any]:
    record, ours = record_of(report), Labelled.of(report)
    assert ours.identity is not None
    here = ours.identity.dataset
    keys = keys_of(report, np.array(positions, np.int64))
    return {
        # As text, because a browser would round a large number in it.
        "header": json.dumps(header(ours.identity)),
        "download": download_name(report),
        "keys": {
            row: [key, *copy] for row, (key, copy) in zip(positions, keys, strict=True) if key
        },
        "datasets": [asdict(one) for one in record.datasets.values() if one.dataset != here],
        "decisions": [one.entry() for one in record.decisions],
        # The page has too few rows to find all of these itself.
        "placed": {
            one.decision.uid: one[1:]
            for one in place(record, ours)[0]
            if one.decision.dataset != here
        },
    }
