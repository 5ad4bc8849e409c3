"""A person's decisions, laid over a report's own verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import (
    Action,
    AnyReport,
    BaseReport,
    Scored,
    Uncalibrated,
    judged,
    newest,
    scores_of,
    settled,
)
from lightning_symnoise._review.answers import read_answers


def with_decisions(report: AnyReport, rows: Any, labels: Any) -> AnyReport:
    # Trust in a class is a guess, which a decision on a row outranks.
    return overrule(report, *read_answers(replace(report, trusted_classes=()), rows, labels))


def overrule(report: AnyReport, rows: Tensor, classes: Tensor) -> AnyReport:
    """Add decisions to those in the report, and make its columns follow them all."""
    decided, decisions = newest([report.decided, rows], [report.decisions, classes])
    if not len(decided):
        return report
    seen = report.seen[decided]
    rows, classes = decided[seen], decisions[seen]
    labels = report.labels[rows]
    wrong = (classes != labels) & (labels >= 0)
    action = torch.where(classes == labels, Action.KEEP, Action.RELABEL)
    action = action.masked_fill(classes < 0, Action.DROP).to(torch.int8)
    mass = (report.top_weights[rows] * (report.top_classes[rows] == classes[:, None])).sum(1)
    change = float((wrong.double() - report.score[rows]).sum()) / max(int(judged(report).sum()), 1)

    def moved(rate: float) -> float:
        return min(max(rate + change, 0.0), 1.0)

    before = report._uncalibrated or Uncalibrated(report.score, report.suggested, report.mass)
    low, high = map(moved, report.noise_rate_range)
    return replace(
        report,
        score=report.score.index_put((rows,), wrong.float()),
        flagged=report.flagged.index_put((rows,), wrong),
        suggested=report.suggested.index_put((rows,), classes),
        mass=report.mass.index_put((rows,), mass),
        action=report.action.index_put((rows,), action),
        noise_rate=moved(report.noise_rate),
        noise_rate_range=(low, high),
        noise_rate_interval=report.noise_rate_interval and (low, high),
        decided=decided,
        decisions=decisions,
        _uncalibrated=before,
        _scored=Scored.of(scores_of(report, before)),
    )


def inherit(pooled: AnyReport, runs: Sequence[BaseReport]) -> AnyReport:
    """What people said in any run holds when pooled. Where they differ, the later run counts."""
    data = {key: value for run in runs for key, value in run._data.items()}
    samples = next((run._samples for run in runs if run._samples is not None), None)
    rows, classes = zip(*map(settled, runs), strict=True)
    return overrule(replace(pooled, _data=data, _samples=samples), *newest(rows, classes))
