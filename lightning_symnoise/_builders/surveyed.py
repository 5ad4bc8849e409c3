"""Adding near-duplicates and outliers to a report, from features or from other reports."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_symnoise._maths import is_trusted, usual_torch
from lightning_symnoise._neighbours import (
    DOUBTFUL,
    JUNK,
    OUTLIER,
    Survey,
    components,
    junk_marks,
    numbered,
    outlier_scores,
)
from lightning_symnoise._report import BaseReport, judged, screened
from lightning_symnoise._scoring import Predictions
from lightning_symnoise._state import Features, probed
from lightning_symnoise._tasks import MultiLabel, Regression

_QUANTILES = 4


@usual_torch()
def with_survey(
    report: BaseReport, survey: Survey, rows: Tensor | slice = slice(None), act: bool = True
) -> BaseReport:
    """``rows`` are those that were surveyed. Unless it may ``act``, no action changes."""

    def spread(values: Tensor, absent: int) -> Tensor:
        column = values.new_full((len(report),), absent)
        column[rows] = values
        return column

    scores, excess = outlier_scores(survey, (report.flagged | (report.score > 0.5))[rows])
    listed = scores.masked_fill(survey.space.empty, 1)
    report = replace(report, duplicates=spread(survey.groups, -1), outlier_score=spread(listed, 0))
    if not act or any(warning.code == "nothing_learnt" for warning in report.warnings):
        return report
    classes = _as_classes(report).masked_fill(~judged(report), -1)
    labels = classes[rows]
    suggested = (
        report.suggested if report._parts is None else classes.masked_fill(report.flagged, -1)
    )[rows]
    trusted = is_trusted(labels, report.trusted_classes)
    ordered = report._parts is not None and isinstance(report._parts.task, Regression)
    junk = junk_marks(survey.space, scores >= OUTLIER, excess, labels, suggested, trusted, ordered)
    junk[survey.space.empty & (junk != JUNK)] = DOUBTFUL
    return screened(replace(report, _junk=spread(junk, 0)))


def with_features(report: BaseReport, features: Features | None, act: bool = True) -> BaseReport:
    if features is None or not features.counts.any():
        return report
    labels = report.labels if report._parts is None else torch.full_like(report.labels, -1)
    return with_survey(report, features.survey(labels), features.counts > 0, act)


def final_probes(
    features: Features | None,
    labels: Tensor,
    num_classes: int,
    probe: Callable[[Features | None, Tensor, int], list[Predictions]] = probed,
) -> list[Predictions]:
    """Probes that leave out near-duplicates. ``probe`` may be a `ProbeCache`."""
    if features is not None and features.counts.any():
        survey, rows = features.survey(labels), features.counts.nonzero()[:, 0]
        if not survey.leaders[survey.distinct].equal(survey.distinct):
            values = features.values[
                torch.arange(len(labels)).index_put((rows,), rows[survey.leaders])
            ]
            features = Features(values, features.counts)
    return probe(features, labels, num_classes)


def with_pooled(pooled: BaseReport, runs: Sequence[BaseReport]) -> BaseReport:
    """Groups that share a row are joined, and a row is junk only if it is so to all its runs."""
    pairs, scores, junk, covered = [], [], [], []
    for run in runs:
        if run.duplicates is not None and run.outlier_score is not None:
            rows = (run.duplicates >= 0).nonzero()[:, 0]
            member = torch.zeros_like(run.duplicates).scatter_reduce(
                0, run.duplicates[rows], rows, "amax"
            )
            pairs.append(torch.stack([rows, member[run.duplicates[rows]]]))
            scores.append(run.outlier_score)
            junk.append(torch.zeros_like(run.action) if run._junk is None else run._junk)
            covered.append(run.seen)
    if not pairs:
        return pooled
    groups, marks = components(torch.cat(pairs, 1), len(pooled)), torch.stack(junk)
    voters = torch.stack(covered).sum(0).clamp(min=1)
    agreed = marks.amax(0).clamp(max=DOUBTFUL).masked_fill((marks == JUNK).sum(0) == voters, JUNK)
    splits = next((run for run in runs if run._splits is not None), pooled)
    return screened(
        replace(
            pooled,
            duplicates=numbered(groups.masked_fill(groups.bincount()[groups] == 1, -1)),
            outlier_score=(torch.stack(scores).sum(0) / voters).clamp(max=1),
            _junk=agreed.masked_fill(is_trusted(pooled.labels, pooled.trusted_classes), 0),
            _splits=splits._splits,
            _split_names=splits._split_names,
        )
    )


def _as_classes(report: BaseReport) -> Tensor:
    """Where targets have parts, a row's rarest tag or the quartile of its first number."""
    if (parts := report._parts) is None:
        return report.labels
    classes, rows = torch.zeros_like(report.labels), parts.rows.long()
    if isinstance(parts.task, MultiLabel):
        tagged = parts.labels > 0.5
        sizes = parts.parts[tagged].bincount(minlength=parts.task.width)
        ranks = sizes.argsort(descending=True, stable=True).argsort() + 1
        return classes.scatter_reduce(0, rows[tagged], ranks[parts.parts[tagged]], "amax")
    if isinstance(parts.task, Regression):
        values = parts.labels[first := parts.parts == parts.parts.min()]
        below = torch.searchsorted(values.sort().values, values)
        classes[rows[first]] = below * _QUANTILES // len(values)
    return classes
