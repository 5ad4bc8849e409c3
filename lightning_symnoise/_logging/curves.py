"""The numbers that are logged at the end of each epoch."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lightning_symnoise._builders import ensemble_verdict, stability
from lightning_symnoise._report import BaseReport
from lightning_symnoise._scoring import Predictions, Verdict
from lightning_symnoise._state import EnsembleState, aligned
from lightning_symnoise.metrics import (
    DetectionF1,
    DetectionPrecision,
    DetectionRecall,
    RectificationError,
)

_SAMPLE_ROWS = 4096
_ESTIMATES = "noise_rate_low", "noise_rate_high", "noise_rate", "flagged_fraction"

# More lines than this can't be told apart in one chart.
MOST_CLASSES_SHOWN = 20


def crt_curves(
    verdict: Verdict,
    labels: Tensor,
    seen: Tensor,
    fractions: Mapping[int, float],
    churn: float | None,
    true_labels: Tensor | None,
) -> dict[str, float]:
    """One epoch's point on each curve. A value that isn't known yet is left out.

    Args:
        verdict: The verdict so far, on N rows.
        labels: ``[N]`` given classes, -1 if unlabelled.
        seen: ``[N]`` whether a row was ever trained on.
        fractions: The latest zero-loss fraction of each class in use.
        churn: The share of rows whose label changed since the epoch before.
        true_labels: ``[N]``, -1 where unknown. They score the verdict and nothing else.
    """
    judged = seen & (labels >= 0)
    assert verdict.window is not None
    values = {**estimates(verdict, judged), "steady_state_epoch": verdict.window[1] - 1}
    if churn is not None:
        values["label_churn"] = churn
    if z := list(fractions.values()):
        values["zero_loss/min"], values["zero_loss/max"] = min(z), max(z)
        values["zero_loss/mean"] = sum(z) / len(z)
    if len(fractions) <= MOST_CLASSES_SHOWN:
        values.update({f"zero_loss/class_{k}": value for k, value in fractions.items()})
    if true_labels is not None:
        values.update(scores(verdict, labels, true_labels.long().masked_fill(~judged, -1)))
    return {name: float(value) for name, value in values.items()}


def report_curves(report: BaseReport) -> dict[str, float]:
    """`estimates`, for a report on parts."""
    low, high = report.noise_rate_range
    flagged = int(report.flagged.sum()) / max(int((report.labels >= 0).sum()), 1)
    return dict(zip(_ESTIMATES, (low, high, report.noise_rate, flagged), strict=True))


def estimates(verdict: Verdict, judged: Tensor) -> dict[str, float]:
    low, high = verdict.scores.rate_range
    flagged = int(verdict.actions.flagged.sum()) / max(int(judged.sum()), 1)
    return dict(zip(_ESTIMATES, (low, high, verdict.scores.rate, flagged), strict=True))


def scores(verdict: Verdict, labels: Tensor, true_labels: Tensor) -> dict[str, float]:
    if not (true_labels >= 0).any():
        return {}
    # The verdict is merged already, and may exist in one process alone: a sync would hang.
    error = RectificationError(sync_on_compute=False)
    error.update(verdict.actions.suggested.where(verdict.actions.relabel, labels), true_labels)
    values = {"error": float(error.compute())}
    for name, metric in (
        ("precision", DetectionPrecision(sync_on_compute=False)),
        ("recall", DetectionRecall(sync_on_compute=False)),
        ("f1", DetectionF1(sync_on_compute=False)),
    ):
        metric.update(verdict.actions.flagged, labels, true_labels)
        values[name] = float(metric.compute())
    return values


def hst_curves(
    ensemble: EnsembleState, probes: Sequence[Predictions], true_labels: Any
) -> dict[str, float]:
    """One epoch's point on each curve. A value that isn't known yet is left out."""
    verdict = ensemble_verdict(ensemble, ensemble.rule, ensemble.max_entropy, probes)
    assert ensemble.ids is not None and ensemble.labels is not None
    steady = stability(ensemble, true_labels, _SAMPLE_ROWS)
    judged = ensemble.labels >= 0
    values = {
        "active_members": len(ensemble.active()),
        "stopping_rate": ensemble.noise_rate,
        **estimates(verdict, judged),
        "agreement": steady.agreement,
        "residual_correlation": steady.residual_correlation,
        "bound": steady.bound,
        "distance": steady.distance,
        **{f"member_error/{name}": error for name, error in steady.errors.items()},
        **{f"changes/member_{n}": change for n, change in enumerate(steady.changes, 1)},
    }
    if true_labels is not None:
        truth = aligned(true_labels, ensemble.ids).masked_fill(~judged, -1)
        values.update(scores(verdict, ensemble.labels, truth))
    return {f"hst/{name}": float(value) for name, value in values.items() if value is not None}
