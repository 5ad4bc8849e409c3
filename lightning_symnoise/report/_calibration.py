"""A report that has learnt from a person's answers."""

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_symnoise.functional._remedies import best_threshold, remedies, rivals
from lightning_symnoise.functional._spot_check import calibrate_scores, draw_rows, unexplored
from lightning_symnoise.report._answers import read_answers
from lightning_symnoise.report._decisions import overrule
from lightning_symnoise.report._rows import in_doubt, judged, newest, settled
from lightning_symnoise.report._types import Action, ReportWarning, Uncalibrated

if TYPE_CHECKING:
    from lightning_symnoise.report._report import NoiseReport

_SETTLED = ("rate_may_be_low", "spot_check_uneven")
_MOST_UNEXPLORED = 0.25


def spot_check(report: "NoiseReport", n: int, seed: int) -> Tensor:
    if not isinstance(n, Integral) or n < 0:
        raise ValueError(f"n must be a number of rows, but is {n!r}.")
    rows = in_doubt(report).index_fill(0, settled(report)[0], False).nonzero()[:, 0]
    return rows[draw_rows(report.score[rows], int(n), seed)]


def calibrate(report: "NoiseReport", rows: Any, true_labels: Any) -> "NoiseReport":
    return with_answers(report, *read_answers(report, rows, true_labels))


def with_answers(report: "NoiseReport", rows: Tensor, answers: Tensor) -> "NoiseReport":
    """An answer replaces an earlier decision on its row. Other decisions outrank the fit."""
    fitted = _fitted(report, *newest([report.checked, rows], [report.answers, answers]))
    stays = ~torch.isin(report.decided, rows[in_doubt(report)[rows]])
    decided, decisions = report.decided[stays], report.decisions[stays]
    return overrule(replace(fitted, decided=decided, decisions=decisions), decided, decisions)


def _fitted(report: "NoiseReport", checked: Tensor, answers: Tensor) -> "NoiseReport":
    """Start again from the route's own verdict, so that no answer counts twice."""
    before = report._uncalibrated or Uncalibrated(report.score, report.suggested, report.mass)
    doubted, labels = in_doubt(report), report.labels
    telling = doubted[checked]
    if not telling.any():
        return replace(report, checked=checked, answers=answers)
    asked, truth = checked[telling], answers[telling]
    wrong = truth != labels[asked]

    places, raw = doubted.cumsum(0)[asked] - 1, before.score[doubted]
    fit = calibrate_scores(raw, labels[doubted], places, wrong)
    score = torch.zeros(len(report)).masked_scatter(doubted, fit.chance)
    flagged = score >= best_threshold(fit.chance)

    listed = flagged.nonzero()[:, 0]
    rival, share = rivals(
        labels[listed],
        before.suggested[listed],
        report.top_classes[listed],
        report.top_weights[listed],
    )
    relabel, drop = remedies(
        labels, listed, score[listed], before.score[listed], rival, share, asked, truth
    )
    suggested = torch.where(doubted, labels, before.suggested).index_put((listed,), rival)
    suggested[asked] = truth
    action = torch.where(flagged, Action.REVIEW, Action.KEEP)
    action[listed[relabel]] = Action.RELABEL
    action[listed[drop]] = Action.DROP
    action[asked[wrong]] = torch.where(truth[wrong] < 0, Action.DROP, Action.RELABEL)

    count = int(judged(report).sum())
    rate = float(score.sum(dtype=torch.float64)) / count
    low, high = (end * len(raw) / count for end in fit.interval)
    warnings = [one for one in report.warnings if one.code not in _SETTLED]
    return replace(
        report,
        score=score,
        flagged=flagged,
        suggested=suggested,
        mass=_mass(report, before, suggested),
        action=action,
        noise_rate=rate,
        noise_rate_interval=(min(low, rate), max(high, rate)),
        warnings=(*warnings, *_doubts(raw, places)),
        checked=checked,
        answers=answers,
        _uncalibrated=before,
    )


def _mass(report: "NoiseReport", before: Uncalibrated, suggested: Tensor) -> Tensor:
    rows = (suggested != before.suggested).nonzero()[:, 0]
    weights = report.top_weights[rows] * (report.top_classes[rows] == suggested[rows, None])
    return before.mass.index_put((rows,), weights.sum(1))


def _doubts(score: Tensor, checked: Tensor) -> list[ReportWarning]:
    if (gap := unexplored(score, checked)) <= _MOST_UNEXPLORED:
        return []
    message = (
        f"No answer comes from a stretch of the list that holds {gap:.0%} of the rows, so their "
        "scores, the noise rate and its interval are partly guessed. Do a spot check, and "
        "calibrate again."
    )
    return [ReportWarning("spot_check_uneven", message)]
