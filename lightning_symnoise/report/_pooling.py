"""One verdict from the reports of finished runs on one data set."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from lightning_symnoise._files import PathLike
from lightning_symnoise.functional._chances import dealt
from lightning_symnoise.functional._hst import Belief, mean_belief
from lightning_symnoise.functional._pool_verdict import verdict
from lightning_symnoise.functional._vote import leading, row_chunks
from lightning_symnoise.functional._weighing import is_trusted
from lightning_symnoise.report._assemble import assemble
from lightning_symnoise.report._decisions import inherit
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._trails import with_beliefs
from lightning_symnoise.report._types import Action


def pool_reports(runs: Iterable[NoiseReport | PathLike]) -> NoiseReport:
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        raise TypeError("NoiseReport.pool takes a list of reports or paths, not a single one.")
    reports = [_opened(run) for run in runs]
    if not reports:
        raise ValueError("There are no reports to pool.")
    labels = _common_labels(reports)
    if len(reports) == 1:
        return reports[0]
    classes = max(report.num_classes for report in reports)
    beliefs = [Belief(one.top_classes, one.top_weights) for one in reports]
    mean = mean_belief(beliefs, classes)

    def across(name: str) -> Tensor:
        return torch.stack([getattr(report, name) for report in reports], 1)

    seen, scores, flags = across("seen"), across("score"), across("flagged")
    voters = seen.sum(1)
    trusted = sorted({number for report in reports for number in report.trusted_classes})
    open_to_doubt = (voters > 0) & (labels >= 0) & ~is_trusted(labels, trusted)
    score = (scores * seen).sum(1) / voters.clamp(min=1) * open_to_doubt
    # Each run chose its own cut with care, so the runs vote, and their scores only break a tie.
    lead = 2 * flags.sum(1) - voters
    flagged = ((lead > 0) | ((lead == 0) & (score > 0.5))) & open_to_doubt
    if all(map(_flags_its_top, reports)):
        # The flagged rows take the highest scores here too, which moves only rows near the cut.
        ranked = open_to_doubt & (flagged | (score > 0))
        score[ranked] = dealt(score[ranked], flagged[ranked], score[ranked])
    suggested, actions = across("suggested"), across("action")
    rivals = torch.empty_like(labels)
    for chunk in row_chunks(len(labels), 4 * len(reports)):
        votes = (scores[chunk] + 1e-6) * flags[chunk]
        rivals[chunk] = leading(suggested[chunk], votes, classes, keep=1).classes[:, 0]
    changed = actions == Action.RELABEL
    relabel = 2 * (changed & (suggested == rivals[:, None])).sum(1) >= voters
    # Runs that would each change a label, but not to one class, leave its class unclear.
    given_up = 2 * (changed | (actions == Action.DROP)).sum(1) > voters
    pooled = assemble(
        verdict(mean, labels, rivals, score, flagged, relabel, given_up & ~relabel),
        _notes(reports),
        ids=reports[0].ids,
        labels=labels,
        seen=voters > 0,
        num_classes=classes,
        class_names=next((one.class_names for one in reports if one.class_names), None),
        source="pool",
        trusted_classes=trusted,
    )
    return inherit(with_beliefs(pooled, beliefs, range(len(reports))), reports)


def _flags_its_top(report: NoiseReport) -> bool:
    """The default rules do. The paper's vote and a single detector need not."""
    others = report.score.masked_fill(report.flagged, 0)
    return bool((report.score[report.flagged] > others.max()).all())


def _opened(run: NoiseReport | PathLike) -> NoiseReport:
    if isinstance(run, NoiseReport):
        return run
    if not isinstance(run, str | os.PathLike):
        raise TypeError(
            f"NoiseReport.pool takes reports or paths, not a {type(run).__name__}. Of a callback "
            "or an ensemble, pass its report()."
        )
    return NoiseReport.from_checkpoint(run) if zipfile.is_zipfile(run) else NoiseReport.load(run)


def _common_labels(reports: Sequence[NoiseReport]) -> Tensor:
    """Runs may have missed different rows, so their fingerprints need not be equal."""
    ids, labels, seen = reports[0].ids, reports[0].labels, reports[0].seen
    for number, report in enumerate(reports[1:], 1):
        if isinstance(ids, Tensor) and isinstance(report.ids, Tensor):
            same = ids.equal(report.ids)
        else:
            same = type(ids) is type(report.ids) and ids == report.ids
        if not same:
            raise ValueError(
                f"Only runs on the same data can be pooled, but run {number} has other rows than "
                f"run 0, or another order ({len(report):,} and {len(ids):,} rows)."
            )
        if changed := int((seen & report.seen & (labels != report.labels)).sum()):
            raise ValueError(
                f"Only runs on the same data can be pooled, but run {number} gives {changed:,} "
                "rows another label than the runs before it."
            )
        labels, seen = torch.where(seen, labels, report.labels), seen | report.seen
    return labels


def _notes(reports: Sequence[NoiseReport]) -> list[tuple[str, str]]:
    runs: dict[str, list[str]] = defaultdict(list)
    messages: dict[str, str] = {}
    for number, report in enumerate(reports):
        for warning in report.warnings:
            runs[warning.code].append(str(number))
            messages.setdefault(warning.code, warning.message)
    notes = [(code, f"In run {', '.join(runs[code])}: {text}") for code, text in messages.items()]
    if any(one.score.equal(other.score) for n, one in enumerate(reports) for other in reports[:n]):
        text = "Some runs are identical, so they count twice and add nothing. Vary the seed."
        notes.append(("duplicate_runs", text))
    return notes
