"""Every entry point on runs drawn at random, beside AUM and cleanlab. See docs/results.md.

    python examples/benchmarks/random_runs.py DATA --cache runs/random

Each run is trained once and cached, so a changed rule is scored in a minute or two. Judge a change
without --set-aside, and keep that option for confirming a finished design.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from _common import add_results_option, f1, table
from _random_cache import arguments, for_each_run
from _random_routes import routes
from _random_runs import Run
from _random_training import FILTERS, RANKINGS
from sklearn.metrics import average_precision_score
from torch import Tensor

from lightning_symnoise import NoiseReport

AUM_SHARES = (0.25, 0.5, 1.0)  # of the run's epochs
ANSWERS = 200
SPOT_CHECKED = f"callback, {ANSWERS} answers"


def precision(score: Tensor, wrong: Tensor) -> float:
    return 100 * average_precision_score(wrong, score) if wrong.any() else np.nan


def measure(report: NoiseReport, truth: Tensor) -> dict[str, Any]:
    """In points, over the rows that the route saw."""
    rows = report.seen
    return compared(report, rows, (report.labels != truth)[rows], (report.corrected != truth)[rows])


def compared(report: NoiseReport, rows: Tensor, wrong: Tensor, left: Tensor) -> dict[str, Any]:
    """``wrong`` and ``left`` mark the errors among ``rows``, before and after unread changes."""
    low, high = report.noise_rate_range
    rate, after = (float(one.double().mean()) for one in (wrong, left))
    return {
        "rate": 100 * rate,
        "estimate": 100 * report.noise_rate,
        "holds": low - 1e-9 <= rate <= high + 1e-9,
        "width": 100 * (high - low),
        "f1": f1(report.flagged[rows], wrong) if wrong.any() else np.nan,
        "precision": precision(report.score[rows], wrong),
        "flagged": 100 * float(report.flagged[rows].double().mean()),
        "harm": 100 * (after - rate),
        "warned": bool(report.warnings),
    }


def peers(record: dict[str, Any]) -> dict[str, float]:
    """Every setting of each, for the best to be chosen over all runs."""
    wrong, linear = record["labels"] != record["truth"], record["linear"]
    found = {}
    for name, flags in zip(FILTERS, linear["flags"], strict=True):
        found[f"cleanlab f1 {name}"] = f1(flags, wrong) if wrong.any() else np.nan
        found[f"cleanlab flagged {name}"] = 100 * float(flags.double().mean())
    for name, score in zip(RANKINGS, linear["scores"], strict=True):
        found[f"cleanlab precision {name}"] = precision(score, wrong)
    history = record["callback"]["state"]["history"]
    margins, seen = history["margins"].float().nan_to_num(), history["seen"]
    for share in AUM_SHARES:
        epochs = max(round(share * len(margins)), 1)
        visits = (history["rivals"][:epochs] >= 0).sum(0).clamp(min=1)
        area = margins[:epochs].sum(0) / visits
        found[f"aum precision {share}"] = precision(-area[seen], wrong[seen])
    return found


def results(run: Run, record: dict[str, Any]) -> list[dict[str, Any]]:
    facts = {"seed": run.seed, "dataset": run.dataset, "noise": run.noise, "network": run.network}
    facts.update(rows=len(record["labels"]), **peers(record))
    found, reports = [], {}
    for route in routes(record):
        reports[route.name] = report = NoiseReport(**vars(route.report()))
        found.append({"route": route.name, **measure(report, route.truth)})
    truth, report = record["truth"], reports.get("callback")
    if report is not None and "audit" in reports:
        pooled = NoiseReport.pool([report, reports["audit"]])
        found.append({"route": "callback and audit, pooled", **measure(pooled, truth)})
    if report is not None and len(report) >= 5 * ANSWERS:
        rows = report.spot_check(ANSWERS, run.seed)
        found.append({"route": SPOT_CHECKED, **measure(report.calibrate(rows, truth[rows]), truth)})
    return [{**facts, **one} for one in found]


def with_best_peers(runs: pd.DataFrame) -> pd.DataFrame:
    """A peer gets the one setting with its best mean, chosen with the true labels."""
    once = runs[runs.route == "probabilities"]
    best = {
        figure: once.filter(like=figure).mean().idxmax()
        for figure in ("cleanlab f1", "cleanlab precision", "aum precision")
    }
    print(f"{len(once)} runs, {int((once.rate > 0).sum())} of them noisy. Peers:", *best.values())
    best["cleanlab flagged"] = best["cleanlab f1"].replace("f1", "flagged")
    runs = runs.assign(**{figure: runs[column] for figure, column in best.items()})
    # The peers judge the training rows, and not the validation rows.
    runs.loc[runs.route == "validation", list(best)] = np.nan
    return runs


def cells(*values: float) -> list[str]:
    return ["" if np.isnan(value) else f"{value:.1f}" for value in values]


def finding(runs: pd.DataFrame, by: Any) -> Iterator[list[str]]:
    for name, part in runs.groupby(by, observed=True):
        noisy, clean = part[part.rate > 0], part[part.rate == 0]
        means = noisy[["f1", "cleanlab f1", "precision", "cleanlab precision", "aum precision"]]
        flagged = clean[["flagged", "cleanlab flagged"]]
        yield [str(name), str(len(part)), *cells(*means.mean(), *flagged.mean())]


def trusting(runs: pd.DataFrame) -> Iterator[list[str]]:
    for name, part in runs.groupby("route"):
        missed = (part.rate >= 3) & (part.estimate < part.rate / 4) & ~part.warned
        shares = 100 * part.holds.mean(), part.width.median(), 100 * part.warned.mean()
        harm = 100 * (part.harm > 0.5).mean(), max(part.harm.max(), 0)
        mended = -100 * part.harm.sum() / part.rate.sum()
        yield [str(name), *cells(*shares, 100 * missed.mean(), *harm, mended)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--set-aside", action="store_true", help="score those datasets instead")
    parser.add_argument("--csv", help="a file for each run's figures")
    add_results_option(parser)
    given = parser.parse_args()
    torch.set_num_threads(1)
    found = for_each_run(given, given.set_aside, results)
    runs = with_best_peers(pd.DataFrame([one for each in found for one in each]))
    if given.csv:
        runs.to_csv(given.csv, index=False)
    titles = ["Runs", "F1", "cleanlab's", "Average precision", "cleanlab's", "AUM's"]
    titles += ["Clean labels flagged, %", "cleanlab's"]
    table(["Entry point", *titles], finding(runs, "route"), given.results, "random-finding")
    trust = ["Range holds, %", "Median width", "Warned, %", "Noise missed unwarned, %"]
    table(
        ["Entry point", *trust, "Harmed, %", "Worst harm", "Errors mended, %"],
        trusting(runs),
        given.results,
        "random-ranges",
    )
    callback = runs[runs.route == "callback"]
    names = ["up to 300 rows", "up to 3,000 rows", "more rows"]
    sizes = pd.cut(callback.rows, [0, 300, 3_000, np.inf], labels=names)
    groups = ("dataset", "noise", "network", sizes)
    table(
        ["The callback", *titles],
        (row for by in groups for row in finding(callback, by)),
        given.results,
        "random-callback",
    )


if __name__ == "__main__":
    main()
