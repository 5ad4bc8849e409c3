import json
import torch
from lightning_symnoise._report import BaseReport
from lightning_symnoise._review.fixes_file import header
from lightning_symnoise._review.fixes_matching import decisions_of

BaseReport.disputed = torch.empty(0, dtype=torch.long)
BaseReport._file = None


def rows_line(report):
    return "This is the training set, and its ids are positions in the dataset that the loader was given."


def record_data(report, positions):
    return {
        "header": json.dumps(header(report) | {"dataset": report.fingerprint}),
        "download": "fixes-train-3fa2c1d0.json",
        "decisions": [d._asdict() for d in decisions_of(report)],
    }
