"""The report on targets with parts. It has a row for each sample, labelled 0 if it has any."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_symnoise._builders.assemble import assemble
from lightning_symnoise._diagnostics import Advice, diagnose_range
from lightning_symnoise._maths import TopK, usual_torch
from lightning_symnoise._report import BaseReport, Parts
from lightning_symnoise._scoring import Scores, Verdict, choose_actions
from lightning_symnoise._tasks import Evidence, Task, UnitScores

_ADVICE = Advice(
    to_learn="Check that rows and targets are in the same order, or use a stronger model.",
    to_narrow="A stronger model would narrow it.",
)


@usual_torch()
def from_units(
    task: Task,
    evidence: Evidence,
    *,
    ids: Tensor | list[str],
    seen: Tensor,
    class_names: Sequence[str] | None,
    source: str,
    notes: Iterable[tuple[str, str]] = (),
) -> BaseReport:
    units = evidence.units
    if not len(units.rows):
        raise ValueError("No sample has a target: all are ignored, negative or NaN.")
    found = task.score(evidence)
    parts = Parts(task, units.rows, units.parts, found.labels, found.suggested, found.chance)
    judged = torch.zeros(evidence.size, dtype=torch.bool).index_fill_(0, units.rows.long(), True)
    labels, chance = judged.long() - 1, found.row_chance.clamp(0, 1)
    others = TopK(torch.ones(len(labels), 1, dtype=torch.int32), _shares(parts, found)[:, None])
    scores = Scores(chance, judged, others, found.rate_range, found.learnt)
    scores = replace(scores, by_class=False, droppable=task.droppable)
    actions = choose_actions(scores, labels, 2)
    none = TopK(torch.full((len(labels), 1), -1), torch.zeros(len(labels), 1))
    report = assemble(
        Verdict(scores, actions, none, torch.zeros(len(labels))),
        [*diagnose_range(scores, _ADVICE), *found.notes.items(), *notes],
        ids=ids,
        labels=labels,
        seen=seen,
        num_classes=max(task.width, 2),
        class_names=class_names,
        source=source,
    )
    return replace(report, _parts=parts)


def _shares(parts: Parts, found: UnitScores) -> Tensor:
    """``[N]`` the chance that every proposed edit is right, if the row is wrong."""
    rows = parts.rows[parts.suspect]
    right = (found.chance * found.share)[parts.suspect] / found.row_chance[rows].clamp(min=1e-30)
    logs = torch.zeros(len(found.row_chance)).index_add_(0, rows, right.clamp(1e-30, 1).log())
    return logs.exp() * (found.row_chance > 0)
