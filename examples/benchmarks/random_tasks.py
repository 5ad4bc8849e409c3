"""Tags, tokens, pixels and numbers on runs drawn at random, beside cleanlab. See docs/results.md.

    python examples/benchmarks/random_tasks.py DATA --task multilabel

Each run is trained once and cached, with three folds of the same network for cleanlab. Judge a
change without --set-aside, and keep that option for confirming a finished design.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from _common import add_results_option, f1, table
from _random_cache import one_thread
from _task_runs import PEOPLE, Run, TaskModule, fit, outputs, pick, record
from random_runs import cells, compared, precision
from torch import Tensor
from torch.utils.data import TensorDataset
from tqdm.auto import tqdm

from lightning_symnoise import Action, NoiseReport, Relabelled
from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._state import CallbackState

TASKS = ("multilabel", "tokens", "pixels", "regression")
CALLBACK, FOLDS = "callback", "probabilities"


@dataclass(frozen=True)
class Drawn:
    """A run does not depend on how many others are drawn."""

    data: Path
    cache: Path
    name: str
    seed: int
    number: int

    @property
    def task(self) -> TaskModule:
        return import_module(f"_task_{self.name}")

    @property
    def dataset(self) -> str:
        return pick(np.random.default_rng([self.seed, self.number, 0]), self.task.DATASETS)

    def run(self) -> Run:
        rng = np.random.default_rng([self.seed, self.number, 1])
        return self.task.draw(self.data, self.dataset, rng)

    def record(self) -> dict[str, Any]:
        path = self.cache / f"{self.name}-seed{self.seed}-run{self.number}.pt"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            torch.save(record(self.task, self.run(), self.number), path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        return torch.load(path, weights_only=True)

    def retrained(self, report: NoiseReport, policy: Any) -> float:
        run = self.run()
        data = Relabelled(TensorDataset(run.inputs, run.labels), report, policy=policy)
        module = fit(run, data, self.number)
        tested = self.task.predictions(outputs(module, run.test_inputs))
        return self.task.quality(tested, run.test_truth)


def corrected(report: NoiseReport, labels: Tensor) -> Tensor:
    """With the edits that the report makes unread."""
    rows = labels.clone().view(len(labels), -1)
    for row in (report.action == Action.RELABEL).nonzero()[:, 0].tolist():
        for part, _, value in report._parts.proposed(row):
            rows[row, part] = value
    return rows.view_as(labels)


def measure(task: TaskModule, report: NoiseReport, labels: Tensor, truth: Tensor) -> dict[str, Any]:
    """In points, over the rows that have a target."""
    rows = report.labels >= 0
    wrong, left = (task.wrong(one, truth)[rows] for one in (labels, corrected(report, labels)))
    left = left ^ (report.action == Action.DROP)[rows]  # to drop a right row is an error too
    return compared(report, rows, wrong, left)


def results(drawn: Drawn, retrain: str | None) -> Iterator[dict[str, Any]]:
    found, task = drawn.record(), drawn.task
    labels, truth = found["labels"], found["truth"]
    wrong = task.wrong(labels, truth)
    facts = {"run": drawn.number, "dataset": drawn.dataset, "rows": len(labels)}
    facts.update({key: found[key] for key in ("noise", "network", "quality")})
    for name, score in found["scores"].items():
        facts[f"cleanlab precision {name}"] = precision(score, wrong)
    for name, flags in found["flags"].items():
        facts[f"cleanlab f1 {name}"] = f1(flags, wrong) if wrong.any() else np.nan
        facts[f"cleanlab flagged {name}"] = 100 * float(flags.double().mean())
    reports = {
        CALLBACK: NoiseReport(**vars(from_run(CallbackState.from_state(found["state"])))),
        FOLDS: NoiseReport.from_probabilities(found["held_out"], labels, task=drawn.name),
    }
    for route, report in reports.items():
        again = drawn.retrained(report, retrain) if retrain and route == CALLBACK else np.nan
        yield {**facts, "route": route, "retrained": again, **measure(task, report, labels, truth)}


def with_best_peer(runs: pd.DataFrame) -> pd.DataFrame:
    """cleanlab gets the one setting with its best mean, chosen with the true labels."""
    best = {
        figure: runs.filter(like=figure).mean().fillna(0).idxmax()
        for figure in ("cleanlab f1", "cleanlab precision")
    }
    print(f"{len(runs) // 2} runs, {int((runs.rate > 0).sum()) // 2} noisy. Peer:", *best.values())
    best["cleanlab flagged"] = best["cleanlab f1"].replace("f1", "flagged")
    return runs.assign(**{figure: runs[column] for figure, column in best.items()})


def figures(runs: pd.DataFrame, by: str) -> Iterator[list[str]]:
    for name, part in runs.groupby(by):
        noisy, clean = part[part.rate > 0], part[part.rate == 0]
        missed = (part.rate >= 3) & (part.estimate < part.rate / 4) & ~part.warned
        found = noisy[["precision", "cleanlab precision", "f1", "cleanlab f1"]].mean()
        flagged = clean[["flagged", "cleanlab flagged"]].mean()
        trust = 100 * part.holds.mean(), part.width.median(), 100 * missed.mean()
        harm = 100 * (part.harm > 0.5).mean(), max(part.harm.max(), 0)
        mended = 0 - 100 * part.harm.sum() / part.rate.sum() if len(noisy) else np.nan
        quality = noisy[["quality", "retrained"]].mean()
        yield [str(name), str(len(part)), *cells(*found, *flagged, *trust, *harm, mended, *quality)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of datasets")
    parser.add_argument("--task", choices=TASKS, required=True)
    parser.add_argument("--set-aside", action="store_true", help="score those datasets instead")
    parser.add_argument(
        "--retrain", nargs="?", const="clean", metavar="POLICY", help="train again on Relabelled"
    )
    parser.add_argument("--cache", type=Path, default=Path("runs/tasks"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, help="how many to draw")
    parser.add_argument("--datasets", nargs="+", help="keep only the runs on these")
    parser.add_argument("--csv", help="a file for each run's figures")
    add_results_option(parser)
    given = parser.parse_args()
    one_thread()
    task = import_module(f"_task_{given.task}")
    every = (
        Drawn(given.data, given.cache, given.task, given.seed, number)
        for number in range(given.runs or task.RUNS)
    )
    kept = [name for name in task.DATASETS if (name in task.SET_ASIDE) == given.set_aside]
    chosen = [one for one in every if one.dataset in set(kept) & set(given.datasets or kept)]
    if not chosen:
        parser.error("no run was drawn on these datasets")
    found = (results(one, given.retrain) for one in tqdm(chosen, leave=False, disable=None))
    runs = with_best_peer(pd.DataFrame([one for each in found for one in each]))
    if given.csv:
        runs.to_csv(given.csv, index=False)
    titles = ["", "Runs", "Average precision", "cleanlab's", "F1", "cleanlab's"]
    titles += ["Clean rows flagged, %", "cleanlab's", "Range holds, %", "Median width"]
    titles += ["Noise missed unwarned, %", "Harmed, %", "Worst harm", "Errors mended, %"]
    titles += [f"{task.MEASURE}, noisy", "Relabelled"]
    runs["group"] = runs.route + np.where(runs.noise == PEOPLE, ", real errors", ", planted")
    groups = (figures(runs[runs.route == CALLBACK], by) for by in ("dataset", "noise", "network"))
    rows = [*figures(runs, "group"), *(row for group in groups for row in group)]
    table(titles, rows, given.results, f"tasks-{given.task}")


if __name__ == "__main__":
    main()
