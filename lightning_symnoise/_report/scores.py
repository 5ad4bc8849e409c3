"""A report's columns as the scorer gave them, for a policy to act on again."""

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK
from lightning_symnoise._report.base import BaseReport
from lightning_symnoise._report.rows import judged
from lightning_symnoise._report.types import Uncalibrated
from lightning_symnoise._scoring import Scores


def scores_of(report: BaseReport, before: Uncalibrated | None = None) -> Scores:
    """As they stand, or as they were ``before`` a person's answers."""
    now, scored = before or report, report._scored
    if scored is None:  # saved without it, or built by hand
        other, share = _best_other(report, now.suggested)
        first = report.noise_rate_range if report._uncalibrated is None else (0.0, 1.0)
    else:
        other, share = scored.best_other, scored.share
        first = float(scored.rate_range[0]), float(scored.rate_range[1])
    return Scores(
        now.score,
        judged(report),
        TopK(other[:, None], share[:, None]),
        report.noise_rate_range if before is None else first,
        all(warning.code != "nothing_learnt" for warning in report.warnings),
        by_class=report._parts is None,
        droppable=report._parts is None or report._parts.task.droppable,
    )


def _best_other(report: BaseReport, suggested: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's likeliest class besides its label, or -1, and its share of the others' weight."""
    labels, top = report.labels, TopK(report.top_classes, report.top_weights)
    other = torch.where(
        (suggested != labels) & (suggested >= 0), suggested, top.best_but(labels)[0]
    )
    # The weights are rounded, so a little may seem to be missing.
    unlisted = (1 - 1e-6 - top.probabilities.sum(1)).clamp(min=0)
    rest = (top.probabilities * (top.classes != labels[:, None])).sum(1) + unlisted
    return other.int(), (top.of(other) / rest).nan_to_num().clamp(max=1)
