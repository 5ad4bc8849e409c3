"""One verdict from the reports of finished runs on one dataset."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._builders.from_checkpoint import from_checkpoint
from lightning_symnoise._builders.joining import join
from lightning_symnoise._builders.origins import digest_of
from lightning_symnoise._builders.prediction_history import with_members
from lightning_symnoise._builders.surveyed import with_pooled
from lightning_symnoise._files import PathLike
from lightning_symnoise._maths import TopK, is_trusted, mean_top_k, usual_torch
from lightning_symnoise._report import BaseReport, read_fields, scores_of
from lightning_symnoise._review import identity_of, record_of, vouching, with_records
from lightning_symnoise._scoring import Scores, Verdict, choose_actions


@usual_torch()
def pool_reports(runs: Iterable[BaseReport | PathLike]) -> BaseReport:
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        raise TypeError("NoiseReport.pool takes a list of reports or paths, not a single one.")
    reports = [_opened(run) for run in runs]
    if not reports:
        raise ValueError("There are no reports to pool.")
    for one in reports:
        one._require_classes("NoiseReport.pool")
    if len(reports) == 1:
        return reports[0]
    joined = join(reports)
    parts, labels = joined.runs, joined.labels
    classes = max(part.num_classes for part in parts)
    top_ks = [TopK(one.top_classes, one.top_weights) for one in parts]
    trusted = sorted({number for part in parts for number in part.trusted_classes})
    scores = _mean_scores(list(map(scores_of, parts)), is_trusted(labels, trusted), classes)
    actions = choose_actions(scores, labels, classes)
    pooled = assemble(
        Verdict.listing(mean_top_k(top_ks, classes), scores, actions),
        _notes(parts),
        ids=parts[0].ids,
        labels=labels,
        seen=torch.stack([part.seen for part in parts]).any(0),
        num_classes=classes,
        class_names=joined.class_names,
        source="pool",
        trusted_classes=trusted,
    )
    pooled = replace(
        with_members(with_pooled(pooled, parts), top_ks, range(len(parts))),
        _data=joined.data,
        _content=joined.content,
        _samples=joined.samples,
        _index=reports[0]._index if digest_of(parts[0].ids) == digest_of(reports[0].ids) else None,
    )
    records = list(map(record_of, reports))
    # The rows were joined by id, so the runs' decisions follow them by id too.
    known = {identity_of(one).dataset for one in reports} & {k for r in records for k in r.datasets}
    return (
        with_records(vouching(pooled, known), records)
        if any(r.decisions for r in records)
        else pooled
    )


def _mean_scores(runs: Sequence[Scores], trusted: Tensor, num_classes: int) -> Scores:
    """Runs on one dataset share most of their errors, so their mean range is not narrowed."""
    learnt = [one for one in runs if one.learnt] or runs
    # A run that learnt nothing counts only on the rows that no other covers.
    covered = torch.stack([one.judged for one in learnt]).any(0)
    rest = (replace(one, judged=one.judged & ~covered) for one in runs)
    runs = [*learnt, *(one for one in rest if one.judged.any())]
    voters = torch.stack([one.judged for one in runs]).sum(0)
    chance = torch.stack([one.chance * one.judged for one in runs]).sum(0) / voters.clamp(min=1)
    others = [TopK(one.best_other[:, None], one.share[:, None]) for one in runs]
    sizes = torch.stack([one.judged.sum() for one in runs]).double().clamp(min=1)
    ends = torch.tensor([one.rate_range for one in runs], dtype=torch.float64)
    low, high = (sizes @ ends / sizes.sum()).tolist()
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
