"""What a report or a fixes file wants done, whatever the dataset looks like."""

import os
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._files import PathLike
from lightning_symnoise._maths import class_sizes
from lightning_symnoise._report import Action, settled
from lightning_symnoise._review import Fixes, dataset_signature, read_fixes
from lightning_symnoise.report import NoiseReport

Policy = Literal["clean", "actions", "relabel", "drop", "weight", "decided"]
_DOUBTS = ("weak_model", "too_short", "still_learning", "sorted_by_class", "model_misspecified")


@dataclass(frozen=True)
class FixPlan:
    """An entry for each known row: all of a report's, or the few that a fixes file names.

    Attributes:
        positions: In the report.
        ids: None where they are text, and so no indices.
        labels: The labels to expect; -1 where unknown.
        targets: The labels to give; -1 to leave one as it is.
        weights: 0 drops a row.
        rows, fingerprint, class_names, data: As in a fixes file.
    """

    positions: np.ndarray
    ids: np.ndarray | None
    labels: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    rows: int
    fingerprint: str
    class_names: tuple[str, ...] | None
    data: dict[str, Any]


def plan_for(source: NoiseReport | PathLike, policy: Policy) -> FixPlan:
    if policy not in get_args(Policy):
        raise ValueError(f"policy must be one of {get_args(Policy)}, but is {policy!r}.")
    if isinstance(source, NoiseReport):
        return _of_report(source, policy)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            "Relabelled takes a NoiseReport, or the path of a saved report or a fixes file, not a "
            f"{type(source).__name__}. Of a callback or an ensemble, pass its report()."
        )
    with open(source, "rb") as file:
        start = file.read(10)
    # safetensors starts with its header's length in eight bytes; a checkpoint is a zip archive.
    if start[5:9] == b"\0\0\0{" or start.startswith(b"PK\x03\x04"):
        return _of_report(NoiseReport.load(source), policy)
    return _of_fixes(read_fixes(source))


def _of_report(report: NoiseReport, policy: Policy) -> FixPlan:
    relabel, weights = _wishes(report, policy)
    targets = torch.where(relabel, report.suggested, -1)
    rows, classes = settled(report)
    targets[rows], weights[rows] = classes, (classes >= 0).float()
    return FixPlan(
        np.arange(len(report)),
        report.ids.numpy() if isinstance(report.ids, Tensor) else None,
        report.labels.numpy(),
        targets.masked_fill(targets == report.labels, -1).numpy(),
        weights.numpy(),
        len(report),
        report.fingerprint,
        report.class_names,
        dataset_signature(report),
    )


def _wishes(report: NoiseReport, policy: Policy) -> tuple[Tensor, Tensor]:
    """Which rows get our suggestion, and the weight of each."""
    flagged, none = report.flagged, torch.zeros_like(report.flagged)
    if policy == "weight":
        return none, 1 - report.score
    sure, hopeless = report.action == Action.RELABEL, report.action == Action.DROP
    rival = flagged & (report.suggested >= 0) & (report.suggested != report.labels)
    relabel, drop = {
        "clean": _cleaned(report, sure, hopeless),
        "actions": (sure, hopeless),
        "relabel": (rival, flagged),
        "drop": (none, flagged),
        "decided": (none, none),
    }[policy]
    return relabel, (relabel | ~drop).float()


def _cleaned(report: NoiseReport, relabel: Tensor, drop: Tensor) -> tuple[Tensor, Tensor]:
    """The report's changes, and its other suspects dropped too, unless they may all be right."""
    doubted = any(warning.code in _DOUBTS for warning in report.warnings)
    if not (doubted and report.noise_rate_range[0] == 0):
        drop = drop | report.flagged & ~_mostly_flagged(report)
    survives = class_sizes(report.labels[~relabel & ~drop], report.num_classes) > 0
    return relabel & survives[report.labels], drop & survives[report.labels]


def _mostly_flagged(report: NoiseReport) -> Tensor:
    """The rows of each class in which more are left for review than are kept."""
    unsure = (report.action == Action.KEEP) | (report.action == Action.REVIEW)
    kept, flagged = (
        class_sizes(report.labels[unsure & part], report.num_classes)
        for part in (~report.flagged, report.flagged)
    )
    return (kept < flagged)[report.labels]


def _of_fixes(fixes: Fixes) -> FixPlan:
    entries = list({one.index: one for one in (*fixes.reference_rows, *fixes.decisions)}.values())
    numbered = fixes.data.get("numbered", True) and all(
        one.id.isdecimal() and len(one.id) < 19 for one in entries
    )
    return FixPlan(
        np.array([one.index for one in entries], np.int64),
        np.array([int(one.id) for one in entries], np.int64) if numbered else None,
        np.array([one.label for one in entries], np.int64),
        np.array([-1 if one.target == one.label else one.target for one in entries], np.int64),
        np.array([one.action != "drop" for one in entries], np.float32),
        fixes.rows,
        fixes.fingerprint,
        fixes.class_names,
        fixes.data,
    )
