"""Every entry point beside cleanlab and aum, on whole datasets. See docs/results.md.

    python examples/benchmarks/compare.py DATA --cache runs/compare

DATA holds the .npz files. Trainings are cached, so a changed rule is scored in seconds. Everything
runs on one thread, and seconds are CPU time.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import _trainings as trainings
import numpy as np
import torch
from _common import Task, add_results_option, f1, set_up, table
from _random_routes import audit_report, predictions
from _trainings import Lab
from sklearn.metrics import average_precision_score
from torch import Tensor

from lightning_symnoise import NoiseReport
from lightning_symnoise._builders import from_ensemble
from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._scoring import Evidence
from lightning_symnoise._state import CallbackState, EnsembleState

NOISES = {
    "digits": "clean sym20 asym40",
    "mnist": "clean sym10 sym20 sym40 asym40",
    "cifar10": "aggregate random1 worst",
    "news": "human",
}
SETS = [f"{name}:{noise}" for name, noises in NOISES.items() for noise in noises.split()]
HUMAN = ("aggregate", "random1", "worst", "human")
FILTERS = ("prune_by_noise_rate", "prune_by_class", "both", "confident_learning")
DRAWS = 20


@dataclass(frozen=True)
class Result:
    """What one method says of one set. A peer has no report, and aum suggests no labels."""

    flagged: Tensor
    score: Tensor
    corrected: Tensor | None
    seconds: float
    report: NoiseReport | None = None


def ours(training: Callable, judge: Callable[..., NoiseReport]) -> Callable[..., list[Result]]:
    def route(lab: Lab, name: str, noise: str, task: Task) -> list[Result]:
        state, seconds = lab.trained(training, name, noise)
        start = time.process_time()
        report = NoiseReport(**vars(judge(state, task)))
        seconds += time.process_time() - start
        return [Result(report.flagged, report.score, report.corrected, seconds, report)]

    return route


def audited(state: list[tuple[Tensor, ...]], task: Task) -> NoiseReport:
    return audit_report(Evidence(task.labels, task.num_classes, predictions(state)))


def cleanlab(lab: Lab, name: str, noise: str, task: Task) -> list[Result]:
    """One result for each of its filters, with the better of its two rankings."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    chances, seconds = lab.trained(trainings.five_folds, name, noise)
    given = task.labels.numpy(), chances.numpy()

    def filters(*_: object) -> list[Tensor]:
        return [torch.tensor(find_label_issues(*given, filter_by=f, n_jobs=1)) for f in FILTERS]

    flags, filtering = lab.trained(filters, name, noise)
    methods = "self_confidence", "normalized_margin"
    scores = [1 - torch.tensor(get_label_quality_scores(*given, method=m)) for m in methods]
    score = max(scores, key=lambda one: precision(one, task))
    seconds += filtering / len(FILTERS)
    return [
        Result(f, score, torch.where(f, chances.argmax(1), task.labels), seconds) for f in flags
    ]


def aum(lab: Lab, name: str, noise: str, task: Task) -> list[Result]:
    """One result for each length of training."""
    belows, seconds = lab.trained(trainings.aum, name, noise)
    shares = [epochs / trainings.AUM_EPOCHS[-1] for epochs in trainings.AUM_EPOCHS]
    return [Result(b > 0, b, None, seconds * s) for b, s in zip(belows, shares, strict=True)]


ROUTES = {
    "callback": ours(
        trainings.callback, lambda state, _: from_run(CallbackState.from_state(state))
    ),
    "paper's vote": ours(
        trainings.callback, lambda state, _: from_run(CallbackState.from_state(state), "all")
    ),
    "ensemble": ours(
        trainings.ensemble, lambda state, _: from_ensemble(EnsembleState.from_state(state))
    ),
    "probabilities": ours(
        trainings.five_folds, lambda p, task: NoiseReport.from_probabilities(p, task.labels)
    ),
    "audit": ours(trainings.audit, audited),
    "cleanlab": cleanlab,
    "aum": aum,
}
SETTINGS = {"cleanlab": FILTERS, "aum": [f"{epochs} epochs" for epochs in trainings.AUM_EPOCHS]}


def calibration_error(score: Tensor, wrong: Tensor) -> float:
    """Over ten bins of equal width, weighted by their rows."""
    bins = (10 * score).long().clamp(max=9)
    return float(bins.bincount(score.double() - wrong.double()).abs().sum() / len(score))


def precision(score: Tensor, task: Task) -> float:
    wrong = task.labels != task.truth
    return 100 * average_precision_score(wrong, score) if wrong.any() else 0.0


def percent(rows: Tensor) -> float:
    return 100 * float(rows.double().mean())


def _calibration(one: Result, task: Task) -> str:
    if one.corrected is None:
        return ""
    error = calibration_error(one.score, task.labels != task.truth)
    rate = percent(one.flagged) if one.report is None else 100 * one.report.noise_rate
    return f"{error:.3f} / {rate:.1f}"


def _finding(one: Result, task: Task) -> str:
    wrong = task.labels != task.truth
    if not wrong.any():
        return f"{percent(one.flagged):.2f}%"
    return f"{f1(one.flagged, wrong):.1f} / {precision(one.score, task):.1f}"


CELLS: dict[str, Callable[[Result, Task], str]] = {
    "F1 / average precision, or share flagged": _finding,
    "Error after correction, %": lambda one, task: (
        "" if one.corrected is None else f"{percent(one.corrected != task.truth):.2f}"
    ),
    "Calibration error / noise rate, %": _calibration,
    "Range of the noise rate, %": lambda one, _: (
        "{:.1f} to {:.1f}".format(*(100 * end for end in one.report.noise_rate_range))
        if one.report
        else ""
    ),
    "Seconds": lambda one, _: f"{one.seconds:.0f}",
    "Warnings": lambda one, _: " ".join(w.code for w in one.report.warnings) if one.report else "",
}


def spot_check(report: NoiseReport, task: Task) -> list[str]:
    wrong, draws = task.labels != task.truth, []
    rate = float(wrong.double().mean())
    for seed in range(DRAWS):
        rows = report.spot_check(200, seed)
        new = report.calibrate(rows, task.truth[rows])
        low, high = new.noise_rate_interval
        errors = calibration_error(new.score, wrong), abs(new.noise_rate - rate)
        after = percent(new.corrected != task.truth)
        draws.append([f1(new.flagged, wrong), after, *errors, DRAWS * (low <= rate <= high)])
    return [f"{x:.{n}f}" for x, n in zip(np.mean(draws, 0), (1, 2, 3, 3, 0), strict=True)]


def compare(lab: Lab, sets: list[str], routes: list[str], folder: Path | None) -> None:
    tasks, tried = {}, {route: {} for route in routes}
    for key in sets:
        task = lab.task(*key.split(":"))
        for route in routes:
            tried[route][key] = ROUTES[route](lab, *key.split(":"), task)
        tasks[key] = Task(torch.empty(0), task.labels, task.truth)
    wrongs = {key: task.labels != task.truth for key, task in tasks.items()}
    noisy = [key for key in sets if wrongs[key].any()]

    # A peer gets the one setting with its best mean F1, chosen with the true labels.
    results = {}
    for route, found in tried.items():
        scores = [[f1(one.flagged, wrongs[key]) for one in found[key]] for key in noisy or sets]
        means = np.mean(scores, 0)
        results[route] = {key: each[means.argmax()] for key, each in found.items()}
        setting = f" ({SETTINGS[route][means.argmax()]})" if route in SETTINGS else ""
        print(f"{route}{setting}: mean F1 {means.max():.1f} on {len(noisy)} noisy sets")

    for title, cell in CELLS.items():
        shown = [r for r in routes if any(cell(results[r][key], tasks[key]) for key in sets)]
        rows = (
            [key.replace(":", " "), f"{percent(wrongs[key]):.1f}"]
            + [cell(results[route][key], task) for route in shown]
            for key, task in tasks.items()
        )
        table([title, "Wrong, %", *shown], rows, folder, f"datasets-{title.split()[0].lower()}")
    if "audit" in routes:
        titles = ["F1", "Error, %", "Calibration error", "Rate off by", f"Intervals of {DRAWS}"]
        human = (key for key in sets if key.endswith(HUMAN))
        table(
            ["After a spot check", *titles],
            (
                [k.replace(":", " "), *spot_check(results["audit"][k].report, tasks[k])]
                for k in human
            ),
            folder,
            "datasets-spot-check",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of .npz files")
    parser.add_argument("--cache", type=Path, default=Path("runs/compare"))
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME:NOISE")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    add_results_option(parser)
    arguments = parser.parse_args()
    set_up()
    torch.set_num_threads(1)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    lab = Lab(arguments.data, arguments.cache, arguments.seed)
    compare(lab, arguments.sets, arguments.routes, arguments.results)


if __name__ == "__main__":
    main()
