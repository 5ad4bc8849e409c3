"""A report's columns as its record of decisions has them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._report import (
    Action,
    AnyReport,
    Record,
    Scored,
    Uncalibrated,
    Unreviewed,
    action_codes,
    in_doubt,
    judged,
    scores_of,
)
from lightning_symnoise._review.calibration import fitted
from lightning_symnoise._review.matching import Placed
from lightning_symnoise._review.standing import standing
from lightning_symnoise._scoring import choose_actions


def following(report: AnyReport, record: Record, placed: Iterable[Placed]) -> AnyReport:
    """Start from the entry point's own verdict, so that the order of decisions leaves no trace."""
    placed = list(placed)
    now, first = standing(record, placed), unreviewed(report)
    report = replace(first, _record=record, _unapplied=now.unapplied)
    # A later decision on such a row builds on these edits, which the original data still lacks.
    if made := sorted(
        {one.decision.uid for one in placed if one.decision.edits and not one.target}
    ):
        report = replace(report, _data={**report._data, "made": made})
    if not now.views:
        return report
    agreed = now.views.keys() - set(now.disputed)
    edits = {row: now.views[row][0].edits for row in sorted(agreed) if now.views[row][0].edits}
    report = replace(report, _edits=edits)
    before = Uncalibrated(first.score, first.suggested, first.mass)
    rates = torch.tensor([first.noise_rate, *first.noise_rate_range], dtype=torch.float64)
    report = replace(
        report,
        _uncalibrated=before,
        _scored=Scored.of(scores_of(first, before)),
        _unreviewed=Unreviewed(first.flagged, first.action, rates),
        _unreviewed_warnings=first.warnings,
    )
    # An answer against a trusted label has no score to calibrate, and is a plain decision too.
    doubted, labels = in_doubt(report).numpy(), report.labels.numpy()
    plain = {
        row: answer
        for row, answer in now.answers.items()
        if not doubted[row] and labels[row] not in (answer, -1) and row not in now.disputed
    }
    report = _overruled(fitted(report, *_columns(now.answers)), *_columns(plain | now.decided))
    disputed = torch.tensor(now.disputed, dtype=torch.long)
    return replace(
        report,
        flagged=report.flagged.index_fill(0, disputed, True),
        action=report.action.index_fill(0, disputed, Action.REVIEW),
        suggested=report.suggested.index_put((disputed,), first.suggested[disputed]),
        disputed=disputed,
    )


def unreviewed(report: AnyReport) -> AnyReport:
    """The report as it was before anyone answered or decided."""
    none, before = torch.empty(0, dtype=torch.long), report._uncalibrated
    cleared: dict[str, Any] = dict.fromkeys(("checked", "answers", "decided", "decisions"), none)
    cleared.update(disputed=none, _edits={})
    if before is None:
        return replace(report, **cleared)
    flagged, action, rates = report._unreviewed or _worked_out(report, before)
    rate, low, high = rates.tolist()
    return replace(
        report,
        **cleared,
        **before._asdict(),
        flagged=flagged,
        action=action,
        noise_rate=rate,
        noise_rate_range=(low, high),
        noise_rate_interval=None,
        warnings=report.warnings if report._unreviewed is None else report._unreviewed_warnings,
        _uncalibrated=None,
        _unreviewed=None,
        _unreviewed_warnings=(),
    )


def _worked_out(report: AnyReport, before: Uncalibrated) -> Unreviewed:
    """For a report that was saved without it."""
    scores = scores_of(report, before)
    action = action_codes(choose_actions(scores, report.labels, report.num_classes))
    if not len(report.checked):
        action = report.action.index_put((report.decided,), action[report.decided])
    rates = torch.tensor([scores.rate, *scores.rate_range], dtype=torch.float64)
    return Unreviewed(action != Action.KEEP, action, rates)


def _columns(classes: dict[int, int]) -> tuple[Tensor, Tensor]:
    rows, targets = torch.tensor(sorted(classes.items()), dtype=torch.long).reshape(-1, 2).T
    return rows.contiguous(), targets.contiguous()


def _overruled(report: AnyReport, decided: Tensor, decisions: Tensor) -> AnyReport:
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
    )
