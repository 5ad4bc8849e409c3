"""Fit the coefficients for tags and tokens, without the datasets that are set aside.

    python examples/benchmarks/fit_task_scorer.py DATA --cache runs/tasks

It rewrites lightning_symnoise/_tasks/coefficients.json. Run it after any change to the terms.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from _random_cache import one_thread
from fit_scorer import COVERAGE, _named
from random_tasks import Drawn
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from lightning_symnoise._state import CallbackState
from lightning_symnoise._state.features import Sketch
from lightning_symnoise._tasks import Evidence, classes

UNITS = 500  # about so many right ones of each run are fitted to, and every wrong one
NARROW = 8  # features, which stand in for those of a network that learns slowly


@dataclass(frozen=True)
class Example:
    """One kind of evidence for every unit of one run."""

    dataset: str
    task: classes.ClassTask
    evidence: Evidence
    terms: classes.Terms
    names: list[str]
    values: Tensor
    wrong: Tensor

    def sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """Doubtful units are drawn more often, and weigh less. The runs weigh the same."""
        doubt = self.evidence.units.values
        chance = (UNITS / 2 * (doubt / doubt.sum() + 1 / len(doubt)) + self.wrong).clamp(max=1)
        kept = torch.rand(len(doubt), generator=torch.Generator().manual_seed(0)) < chance
        return self.values[kept], self.wrong[kept], 1_000 / self.evidence.size / chance[kept]

    def miss(self, weights: np.ndarray) -> tuple[float, ...]:
        """How far the true rate lies above the estimate, and the terms of the range."""
        units, chance = self.evidence.units, (self.values @ torch.tensor(weights).float()).sigmoid()
        rows = self.task.row_chance(chance, units, self.evidence.size)
        rows = rows[units.rows.unique_consecutive()]
        estimate, *terms = classes.spread(rows)
        return len(units.rows[self.wrong].unique()) / len(rows) - estimate, *terms


def examples(drawn: Drawn) -> Iterator[Example]:
    record = drawn.record()
    history = CallbackState.from_state(record["state"]).usable_history()
    task, units, size = history.units.task, history.units.units, len(record["labels"])
    logits = record["held_out"].log() if drawn.name == "tokens" else record["held_out"].logit(1e-7)
    held_out = task.observe(logits.clamp(min=-70), record["labels"]).units()
    every = [Evidence(units, size, False), Evidence(held_out, size, True)]
    if history.features is not None:
        whole = history.features.values
        every += [Evidence(units, size, False, one) for one in (whole, Sketch(NARROW)(whole))]
    for evidence in every:
        if (terms := task.terms(evidence)).learnt:
            names, values = zip(*terms.values, strict=True)
            table = torch.stack(torch.broadcast_tensors(*map(torch.as_tensor, values)), 1)
            wrong = record["truth"][evidence.units[:2]] != evidence.units.labels
            yield Example(drawn.dataset, task, evidence, terms, list(names), table, wrong)


def fit_scores(runs: list[Example]) -> np.ndarray:
    columns = zip(*(run.sample() for run in runs), strict=True)
    model = LogisticRegression(C=0.1, fit_intercept=False, solver="newton-cholesky")
    return model.fit(*(torch.cat(one).double().numpy() for one in columns)).coef_[0]


def fit(runs: list[Example]) -> dict[str, dict[str, float]]:
    """The range is fitted to the misses of scores that never saw the run's dataset."""
    datasets = {run.dataset for run in runs}
    without = {name: fit_scores([run for run in runs if run.dataset != name]) for name in datasets}
    misses, sampling, ambiguity = np.array([run.miss(without[run.dataset]) for run in runs]).T
    needed = (np.stack([-misses, misses]) - sampling) / ambiguity
    return {
        "score": _named(runs[0].names, fit_scores(runs)),
        "range": _named(["below", "above"], np.quantile(needed, (1 + COVERAGE) / 2, 1).clip(0)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of datasets")
    parser.add_argument("--cache", type=Path, default=Path("runs/tasks"))
    shipped = Path(classes.__file__).with_name("coefficients.json")
    parser.add_argument("--out", type=Path, default=shipped)
    given = parser.parse_args()
    one_thread()
    runs = []
    for name in ("multilabel", "tokens"):
        task = import_module(f"_task_{name}")
        for drawn in (Drawn(given.data, given.cache, name, 0, n) for n in range(task.RUNS)):
            runs += [] if drawn.dataset in task.SET_ASIDE else examples(drawn)
    kinds = sorted({run.terms.kind for run in runs})
    fitted = {kind: fit([run for run in runs if run.terms.kind == kind]) for kind in kinds}
    given.out.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
