"""The few predictions that a report keeps of each suspect, for the review page's chart."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, Trajectory, predicted
from lightning_symnoise._report import AnyReport, PredictionHistory, by_score
from lightning_symnoise._scoring import Predictions

MOST_ROWS, MOST_STEPS = 10_000, 24

# From a step's place and some rows, to their predicted classes and the chances of their labels.
_Reader = Callable[[int, Tensor], tuple[Tensor, Tensor]]


def with_epochs(report: AnyReport, trajectory: Trajectory) -> AnyReport:
    def read(place: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        best_other, margins = trajectory.best_other[place, rows], trajectory.margins[place, rows]
        chances = (-trajectory.losses[place, rows].float()).exp()
        return predicted(best_other, margins, report.labels[rows]), chances

    return _with_history(report, trajectory.epochs.tolist(), read)


def with_members(report: AnyReport, top_ks: Sequence[TopK], numbers: Sequence[int]) -> AnyReport:
    """For members or runs. A label that is not among a member's top-k classes has chance 0."""

    def read(place: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        top_k = top_ks[place].rows(rows)
        return top_k.classes[:, 0], top_k.of(report.labels[rows])

    return _with_history(report, numbers, read)


def with_models(report: AnyReport, models: Sequence[Predictions]) -> AnyReport:
    def read(place: int, rows: Tensor) -> tuple[Tensor, Tensor]:
        return models[place].top.classes[rows, 0].long(), models[place].own[rows]

    return _with_history(report, range(len(models)), read)


def _with_history(report: AnyReport, steps: Sequence[int], read: _Reader) -> AnyReport:
    """One step makes no chart: the row's top classes say more."""
    rows = by_score(report, report.flagged)[:MOST_ROWS]
    if len(rows) < MOST_ROWS:
        rows = torch.cat([rows, by_score(report, (report.score > 0) & ~report.flagged)])[:MOST_ROWS]
    if len(steps) < 2 or not len(rows):
        return report
    places = _places(len(steps))
    read_steps = zip(*(read(place, rows) for place in places), strict=True)
    classes, chances = (torch.stack(column, 1) for column in read_steps)
    history = PredictionHistory(
        rows=rows.clone(),
        steps=torch.tensor([steps[place] for place in places]),
        classes=classes.to(torch.int16 if report.num_classes < 2**15 else torch.int32),
        chances=chances.detach().masked_fill(classes < 0, 0).half(),
    )
    return replace(report, _prediction_history=history)


def _places(count: int) -> list[int]:
    """The first, the last, and more early ones than late, since a network learns most early."""
    kept = min(count, MOST_STEPS)
    return [place + round((count - kept) * (place / (kept - 1)) ** 2) for place in range(kept)]
