"""A report from a verdict, whichever entry point reached it."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from lightning_symnoise._report import BaseReport, ReportWarning, Scored, action_codes
from lightning_symnoise._scoring import Verdict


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
) -> BaseReport:
    """The rows are copied, so that a report stays as it is while its run goes on."""
    scores, actions = verdict.scores, verdict.actions
    return BaseReport(
        ids=ids.clone() if isinstance(ids, Tensor) else list(ids),
        labels=labels.clone(),
        suggested=actions.suggested,
        flagged=actions.flagged,
        score=scores.chance,
        action=action_codes(actions),
        seen=seen.clone(),
        mass=verdict.mass,
        top_classes=verdict.top.classes,
        top_weights=verdict.top.probabilities,
        noise_rate=scores.rate,
        noise_rate_range=scores.rate_range,
        num_classes=num_classes,
        source=source,
        class_names=None if class_names is None else tuple(class_names),
        window=verdict.window,
        warnings=tuple(ReportWarning(*note) for note in notes),
        trusted_classes=tuple(trusted_classes),
        _scored=Scored.of(scores),
    )
