"""A report that has learnt from a person's answers."""

from dataclasses import replace
from numbers import Integral

import torch
from torch import Tensor

from lightning_symnoise._report import (
    Action,
    AnyReport,
    BaseReport,
    ReportWarning,
    Scored,
    Uncalibrated,
    action_codes,
    in_doubt,
    scores_of,
    screened,
    settled,
)
from lightning_symnoise._scoring import (
    ENOUGH_ANSWERS,
    LEAST_FLAGGED,
    calibrate_scores,
    calibrate_shares,
    choose_actions,
    draw_rows,
    unexplored,
)

_SETTLED = ("rate_may_be_low", "spot_check_uneven")
_MOST_UNEXPLORED = 0.25


def spot_check(report: BaseReport, n: int = 200, seed: int = 0) -> Tensor:
    if not isinstance(n, Integral) or n < 0:
        raise ValueError(f"n must be a number of rows, but is {n!r}.")
    taken = torch.cat([settled(report)[0], report.disputed])
    rows = in_doubt(report).index_fill(0, taken, False).nonzero()[:, 0]
    return rows[draw_rows(report.score[rows], int(n), seed)]


def fitted(report: AnyReport, checked: Tensor, answers: Tensor) -> AnyReport:
    """Start again from the entry point's own verdict, so that no answer counts twice."""
    before = report._uncalibrated or Uncalibrated(report.score, report.suggested, report.mass)
    doubted, labels = in_doubt(report), report.labels
    telling = doubted[checked]
    if not telling.any():
        return replace(report, checked=checked, answers=answers)
    asked, truth = checked[telling], answers[telling]
    wrong = truth != labels[asked]

    places, raw = doubted.cumsum(0)[asked] - 1, before.score[doubted]
    own = scores_of(report, before)
    in_doubt_share = len(raw) / int(own.judged.sum())
    low, high = (min(end / in_doubt_share, 1.0) for end in own.rate_range)
    fit = calibrate_scores(raw, labels[doubted], places, wrong, (low, high))
    # "No class fits" counts against the suggestion, unless the person never names a class at all.
    told = wrong & (own.best_other[asked] >= 0) & (truth[wrong] >= 0).any() & own.by_class
    right = own.best_other[asked[told]] == truth[told]
    share = calibrate_shares(own.share, asked[told], right)
    scores = replace(
        own,
        chance=fit.chance.new_zeros(len(report)).masked_scatter(doubted, fit.chance),
        others=own.others._replace(probabilities=share[:, None]),
        rate_range=(fit.interval[0] * in_doubt_share, fit.interval[1] * in_doubt_share),
        learnt=True,
    )
    # Where the model learnt nothing, the answers alone must show a label to be probably wrong.
    least = LEAST_FLAGGED if own.learnt else max(1 - len(asked) / ENOUGH_ANSWERS / 2, 0.5)
    actions = choose_actions(scores, labels, report.num_classes, least)
    suggested = torch.where(doubted, actions.suggested, before.suggested).index_put((asked,), truth)
    action = action_codes(actions)
    action[asked[wrong]] = torch.where(truth[wrong] < 0, Action.DROP, Action.RELABEL).to(torch.int8)
    enough = len(asked) >= min(ENOUGH_ANSWERS, len(raw))
    settled_codes = _SETTLED if enough else ("spot_check_uneven",)
    warnings = [one for one in report.warnings if one.code not in settled_codes]
    calibrated = replace(
        report,
        score=scores.chance,
        flagged=action != Action.KEEP,
        suggested=suggested,
        mass=_mass(report, before, suggested),
        action=action,
        noise_rate=scores.rate,
        noise_rate_interval=scores.rate_range,
        warnings=(*warnings, *_doubts(raw, places)),
        checked=checked,
        answers=answers,
        _uncalibrated=before,
        _scored=Scored.of(own),
    )
    return screened(calibrated, asked)


def _mass(report: BaseReport, before: Uncalibrated, suggested: Tensor) -> Tensor:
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
