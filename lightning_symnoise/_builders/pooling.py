"""One verdict from the reports of finished runs on one dataset."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.from_checkpoint import from_checkpoint
from lightning_symnoise._builders.prediction_history import with_members
from lightning_symnoise._files import PathLike
from lightning_symnoise._maths import TopK, is_trusted, mean_top_k, usual_torch
from lightning_symnoise._report import BaseReport, read_fields, scores_of
from lightning_symnoise._review import inherit
from lightning_symnoise._scoring import Scores, Verdict, choose_actions


@usual_torch()
def pool_reports(runs: Iterable[BaseReport | PathLike]) -> BaseReport:
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        raise TypeError("NoiseReport.pool takes a list of reports or paths, not a single one.")
    reports = [_opened(run) for run in runs]
    if not reports:
        raise ValueError("There are no reports to pool.")
    labels = _common_labels(reports)
    if len(reports) == 1:
        return reports[0]
    classes = max(report.num_classes for report in reports)
    top_ks = [TopK(one.top_classes, one.top_weights) for one in reports]
    trusted = sorted({number for report in reports for number in report.trusted_classes})
    scores = _mean_scores(list(map(scores_of, reports)), is_trusted(labels, trusted), classes)
    actions = choose_actions(scores, labels, classes)
    pooled = assemble(
        Verdict.listing(mean_top_k(top_ks, classes), scores, actions),
        _notes(reports),
        ids=reports[0].ids,
        labels=labels,
        seen=torch.stack([report.seen for report in reports]).any(0),
        num_classes=classes,
        class_names=next((one.class_names for one in reports if one.class_names), None),
        source="pool",
        trusted_classes=trusted,
    )
    return inherit(with_members(pooled, top_ks, range(len(reports))), reports)


def _mean_scores(runs: Sequence[Scores], trusted: Tensor, num_classes: int) -> Scores:
    """Runs on one dataset share most of their errors, so their mean range is not narrowed."""
    runs = [one for one in runs if one.learnt] or runs
    voters = torch.stack([one.judged for one in runs]).sum(0)
    chance = torch.stack([one.chance for one in runs]).sum(0) / voters.clamp(min=1)
    others = [TopK(one.best_other[:, None], one.share[:, None]) for one in runs]
    low, high = torch.tensor([one.rate_range for one in runs], dtype=torch.float64).mean(0).tolist()
    return Scores(
        chance.masked_fill(trusted, 0),
        voters > 0,
        mean_top_k(others, num_classes),
        (low, high),
        runs[0].learnt,
    )


def _opened(run: BaseReport | PathLike) -> BaseReport:
    if isinstance(run, BaseReport):
        return run
    if not isinstance(run, str | os.PathLike):
        raise TypeError(
            f"NoiseReport.pool takes reports or paths, not a {type(run).__name__}. Of a callback "
            "or an ensemble, pass its report()."
        )
    return from_checkpoint(run, None) if zipfile.is_zipfile(run) else BaseReport(**read_fields(run))


def _common_labels(reports: Sequence[BaseReport]) -> Tensor:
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


def _notes(reports: Sequence[BaseReport]) -> list[tuple[str, str]]:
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
