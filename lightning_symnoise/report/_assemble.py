"""A report from a verdict, whichever route reached it."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from lightning_symnoise.functional._verdict import Verdict
from lightning_symnoise.report._report import NoiseReport
from lightning_symnoise.report._types import Action, ReportWarning


def assemble(
    verdict: Verdict,
    notes: Iterable[tuple[str, str]],
    *,
    ids: Tensor | list[str],
    labels: Tensor,
    seen: Tensor,
    num_classes: int,
    class_names: Sequence[str] | None,
    source: str,
    trusted_classes: Sequence[int] = (),
) -> NoiseReport:
    """The rows are copied, so that a report stays as it is while its run goes on."""
    action = torch.where(verdict.flagged, Action.REVIEW, Action.KEEP)
    if verdict.drop is not None:
        action = action.masked_fill(verdict.drop, Action.DROP)
    return NoiseReport(
        ids=ids.clone() if isinstance(ids, Tensor) else list(ids),
        labels=labels.clone(),
        suggested=verdict.suggested,
        flagged=verdict.flagged,
        score=verdict.score,
        action=action.masked_fill(verdict.relabel, Action.RELABEL),
        seen=seen.clone(),
        mass=verdict.mass,
        top_classes=verdict.classes,
        top_weights=verdict.weights,
        noise_rate=verdict.noise_rate,
        num_classes=num_classes,
        source=source,
        class_names=None if class_names is None else tuple(class_names),
        window=verdict.window if source == "crt" else None,
        warnings=tuple(ReportWarning(*note) for note in notes),
        trusted_classes=tuple(trusted_classes),
    )
