"""From what a run of the random benchmark recorded to each entry point's evidence and report."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise import NoiseReport, RecordingError
from lightning_symnoise._builders import ensemble_evidence, from_ensemble, from_held_out, from_split
from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._maths import TopK
from lightning_symnoise._scoring import Evidence, Predictions, steady_state
from lightning_symnoise._scoring.verdict import run_evidence
from lightning_symnoise._state import CallbackState, EnsembleState


class Route(NamedTuple):
    name: str
    truth: Tensor
    evidence: Callable[[], Evidence]
    report: Callable[[], NoiseReport]


def predictions(plain: list[tuple[Tensor, ...]]) -> list[Predictions]:
    return [Predictions(TopK(classes, values), own) for classes, values, own in plain]


def audit_report(evidence: Evidence) -> NoiseReport:
    rows = torch.arange(len(evidence.labels))
    return from_held_out(evidence, ids=rows, seen=rows >= 0, class_names=None, source="audit")


def routes(record: dict[str, Any]) -> Iterator[Route]:
    """An entry point that refuses to report, as it does once training has diverged, is left out."""
    labels, truth, classes = record["labels"], record["truth"], record["num_classes"]
    with suppress(RecordingError):
        yield from _of_callback(record)
    if "pool" in record:
        pool, probes = (
            EnsembleState.from_state(record["pool"]["state"]),
            predictions(record["pool"]["probes"]),
        )
        if pool.voters():
            report = partial(from_ensemble, pool, probes=probes)
            yield Route("ensemble", truth, partial(ensemble_evidence, pool, probes), report)
    if "audit" in record:
        audited = Evidence(labels, classes, predictions(record["audit"]))
        yield Route("audit", truth, partial(replace, audited), partial(audit_report, audited))
    table = record["linear"]["probabilities"]
    given = partial(Evidence, labels, classes, [Predictions.of(table, labels)])
    yield Route(
        "probabilities", truth, given, partial(NoiseReport.from_probabilities, table, labels)
    )


def _of_callback(record: dict[str, Any]) -> Iterator[Route]:
    run = CallbackState.from_state(record["callback"]["state"])
    trajectory = run.usable_history().trajectory()
    kinds = {"callback": "probes", "callback, 32 features": "narrow_probes"}
    found = {name: predictions(record["callback"][key]) for name, key in kinds.items()}
    if not found["callback, 32 features"]:
        del found["callback, 32 features"]
    for name, probes in {**found, "callback, no features": []}.items():
        evidence = partial(run_evidence, trajectory, steady_state(trajectory), probes)
        yield Route(name, record["truth"], evidence, partial(from_run, run, probes=probes))
    if (split := run.held_out.get(("val", 0))) is not None and split.seen.any():
        models = [Predictions(split.top_k, split.own)]
        evidence = partial(Evidence, split.labels, split.num_classes, models)
        report = partial(from_split, run, "val", 0, None)
        yield Route("validation", record["validation_truth"], evidence, report)
