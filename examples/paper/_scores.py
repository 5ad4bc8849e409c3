"""Score the cached trainings against the true labels."""

import csv
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from _trials import SUBSTRATES, NotMeasuredError, Trial, joined, watched_run

from lightning_symnoise import NoiseReport
from lightning_symnoise._builders import from_ensemble
from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._state import EnsembleState

METHODS = ("", " with HST", " with CRT")
ROWS = [substrate + method for substrate in SUBSTRATES for method in METHODS]
RULES = {"default": ("auto", "auto"), "paper": ("mean", "all")}  # the ensemble's, and the window


class Score(NamedTuple):
    """In percent. A wrong label that is flagged but not put right still counts as an error."""

    error: float
    f1: float
    recall: float


class Curve(NamedTuple):
    """``[seeds, points]`` errors, and the seconds of training that each took."""

    errors: np.ndarray
    seconds: np.ndarray


@dataclass
class Results:
    """One score for each seed that was measured, by table row."""

    before: float | None = None
    scores: dict[str, dict[int, Score]] = field(default_factory=dict)

    def of(self, row: str, measure: str = "error") -> list[float]:
        return [getattr(score, measure) for score in self.scores.get(row, {}).values()]


@dataclass(frozen=True)
class Scorer:
    trial: Trial
    rules: str

    @property
    def _probes(self) -> list | None:
        """The paper's rules use none, and None has them fitted."""
        return [] if self.rules == "paper" else None

    def row(self, row: str) -> Score:
        """A row of `ROWS`, or "seeds" for Table 8's ensemble, or "oracle" for Table 6's."""
        substrate, _, method = row.partition(" with ")
        if row == "seeds":
            return self.pool(self.trial.seeds())
        if row == "oracle":
            # Scored as an estimate is, so that the two differ in nothing but the number.
            return self.pool(joined(self.trial.members("NLS", oracle=True)))
        if method == "HST":
            return self.pool(joined(self.trial.members(substrate)))
        first = self.trial.member(SUBSTRATES[substrate], 0)
        return self.watched(first) if method == "CRT" else self.pool(joined([first]))

    def pool(self, pool: EnsembleState) -> Score:
        return self._score(from_ensemble(pool, RULES[self.rules][0], probes=self._probes))

    def watched(self, training: dict[str, Any]) -> Score:
        return self._score(from_run(watched_run(training), RULES[self.rules][1], self._probes))

    def growing_pool(self) -> list[tuple[float, float]]:
        members = self.trial.members("NLS")
        firsts = (members[: count + 1] for count in range(len(members)))
        return [(self.pool(joined(some)).error, sum(m["seconds"] for m in some)) for some in firsts]

    def longer_runs(self, steps: Sequence[int]) -> list[tuple[float, float]]:
        return [(self.watched(run).error, run["seconds"]) for run in map(self.trial.refined, steps)]

    def _score(self, report: NoiseReport) -> Score:
        task = self.trial.task
        known = task.truth >= 0
        wrong, flagged = (task.labels != task.truth)[known], report.flagged[known]
        found = int((wrong & flagged).sum())
        return Score(
            error=100 * float((report.corrected != task.truth)[known].double().mean()),
            f1=200 * found / max(1, int(wrong.sum() + flagged.sum())),
            recall=100 * found / max(1, int(wrong.sum())),
        )


def results(trials: Sequence[Trial], rows: Sequence[str], rules: str) -> Results:
    scores = {row: _each(trials, rules, partial(Scorer.row, row=row)) for row in rows}
    return Results(100 * trials[0].task.true_rate if trials else None, scores)


def curves(trials: Sequence[Trial], steps: Sequence[int], rules: str) -> dict[str, Curve]:
    """Figure 5's two curves, or those of them that were measured."""
    ways = {"HST": Scorer.growing_pool, "CRT": partial(Scorer.longer_runs, steps=steps)}
    found = {name: list(_each(trials, rules, way).values()) for name, way in ways.items()}
    return {name: Curve(*np.moveaxis(points, 2, 0)) for name, points in found.items() if points}


def _each(trials: Sequence[Trial], rules: str, score: Callable[[Scorer], Any]) -> dict[int, Any]:
    found = {}
    for trial in trials:
        with suppress(NotMeasuredError):
            found[trial.seed] = score(Scorer(trial, rules))
    return found


def write_csv(study: dict[tuple[str, str], Results], path: Path) -> None:
    """One line for each seed of each measured row of each cell, in percent."""
    lines = [
        [*cell, f"{found.before:.2f}", row, seed, *(f"{value:.2f}" for value in score)]
        for cell, found in study.items()
        for row, seeds in found.scores.items()
        for seed, score in seeds.items()
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        titles = ["data", "noise", "before", "method", "seed", *Score._fields]
        csv.writer(file, lineterminator="\n").writerows([titles, *lines])
