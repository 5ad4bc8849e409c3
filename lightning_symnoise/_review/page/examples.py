"""Rows that show what a class looks like."""

import torch

from lightning_symnoise._report import BaseReport, judged

_PER_CLASS = 3


def example_rows(
    report: BaseReport, suspects: list[int], avoided: list[int], most: int
) -> list[int]:
    """At most ``most`` confident rows of the suspects' classes. The top suspects' come first."""
    pairs = torch.stack([report.labels[suspects], report.suggested[suspects]], 1)
    named = [one for one in dict.fromkeys(pairs.flatten().tolist()) if one >= 0]
    if report._parts is not None or not named or not most or not report.top_classes.shape[1]:
        return []
    classes = torch.tensor(named[:most])
    agreed = judged(report) & ~report.flagged & (report.top_classes[:, 0] == report.labels)
    agreed[avoided] = False
    rows = (agreed & torch.isin(report.labels, classes)).nonzero()[:, 0]
    # Calibration leaves these alone, so a rewritten page finds its examples in the old one.
    score = (report._uncalibrated or report).score
    labels = report.labels[rows]
    confidence = (report.top_weights[rows, 0] - score[rows]).nan_to_num(-1)

    chosen, size = [], report.num_classes
    for _ in range(min(_PER_CLASS, most // len(classes))):
        best = (
            torch.full((size,), -1.0).to(confidence).scatter_reduce(0, labels, confidence, "amax")
        )
        tied = (confidence == best[labels]).nonzero()[:, 0]
        firsts = torch.full((size,), len(rows)).scatter_reduce(0, labels[tied], tied, "amin")
        places = firsts[classes][firsts[classes] < len(rows)]
        confidence[places] = -torch.inf
        chosen += rows[places].tolist()
    return chosen
