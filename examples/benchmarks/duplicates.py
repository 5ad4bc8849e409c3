"""Planted near-duplicates and junk: `audit` beside cleanlab's Datalab, or the search's scaling."""

import argparse
import contextlib
import io
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from _common import add_results_option, f1, table
from _planted import (
    DEVELOPMENT,
    SET_ASIDE,
    Case,
    kinds_of_copies,
    kinds_of_junk,
    source,
    untouched,
    with_copies,
    with_junk,
)
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import scale

from lightning_symnoise import Action, audit
from lightning_symnoise._neighbours import outlier_scores, survey

SETTINGS = list(product(("cosine", "euclidean"), (False, True)))


def datalab(case: Case) -> Iterator[dict[str, np.ndarray]]:
    """Its findings under each metric, with and without standardised columns."""
    from cleanlab import Datalab

    for metric, standardised in SETTINGS:
        lab = Datalab({"label": case.labels}, label_name="label", verbosity=0)
        issues = {name: {"metric": metric} for name in ("near_duplicate", "outlier")}
        with contextlib.redirect_stdout(io.StringIO()):
            lab.find_issues(features=scale(case.x) if standardised else case.x, issue_types=issues)
        found = lab.get_issues()
        yield {
            "copies": found["is_near_duplicate_issue"].to_numpy(),
            "junk": found["is_outlier_issue"].to_numpy(),
            "score": -found["outlier_score"].to_numpy(),
        }


def ours(case: Case) -> dict[str, np.ndarray]:
    report = audit(case.x, case.labels, progress=False)
    return {
        "copies": report.duplicates.numpy() >= 0,
        "junk": report.outlier_score.numpy() >= 0.5,
        "score": report.outlier_score.numpy(),
        "dropped": ((report.action == Action.DROP) & (report.suggested < 0)).numpy(),
        "relabelled": (report.action == Action.RELABEL).numpy(),
    }


def compare(folder: Path, name: str, seed: int) -> Iterator[tuple[str, list[str]]]:
    """For each dataset and measure, Datalab gets the setting that the planted rows favour."""
    rng = np.random.default_rng(seed)
    data = source(folder, name, rng)
    clean = untouched(data)
    own, peers = ours(clean), list(datalab(clean))
    alarms = [name, f"{len(data.y):,}"]
    for issue, plant, kinds in (
        ("copies", with_copies, kinds_of_copies(data)),
        ("junk", with_junk, kinds_of_junk(data)),
    ):
        cases = [plant(data, kind, rng) for kind in kinds]
        found = [[ours(case), *datalab(case)] for case in cases]
        pairs = list(zip(cases, found, strict=True))
        measures = [
            np.array([[f1(one[issue], case.planted) for one in all_] for case, all_ in pairs])
        ]
        if issue == "junk":
            precisions = [
                [100 * average_precision_score(case.planted, one["score"]) for one in all_]
                for case, all_ in pairs
            ]
            measures.append(np.array(precisions))
        best = [int(values[:, 1:].mean(0).argmax()) for values in measures]
        alarms += [str(one[issue].sum()) for one in (own, peers[best[0]])]
        for place, (case, (mine, *_)) in enumerate(pairs):
            row = [name, kinds[place]]
            for values, setting in zip(measures, best, strict=True):
                row += [f"{values[place, column]:.0f}" for column in (0, 1 + setting)]
            if issue == "junk":
                row += [
                    f"{mine[key][case.planted].mean():.0%}" for key in ("dropped", "relabelled")
                ]
                row.append(str(mine["dropped"][~case.planted].sum()))
            yield issue, row
    yield "untouched", [*alarms, str(own["dropped"].sum())]


def scaling(rows: int, width: int) -> list[str]:
    """Clusters of 16 dimensions, in which a hundredth of the rows are copied with some noise."""
    generator, copies = torch.Generator().manual_seed(0), rows // 100

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator)

    labels = torch.arange(rows) % 100
    x = (normal(100, 16)[labels] + normal(rows, 16)) @ normal(16, width) / 4 + 0.3 * normal(
        rows, width
    )
    x[-copies:] = x[:copies] + 0.2 * normal(copies, width)
    start = time.process_time()
    found = survey(x, labels)
    outlier_scores(found, labels < 0)
    seconds, groups = time.process_time() - start, found.groups
    paired = int(((groups[:copies] == groups[-copies:]) & (groups[:copies] >= 0)).sum())
    others = int((groups[copies:-copies] >= 0).sum())
    return [f"{rows:,}", str(width), f"{seconds:.1f}", f"{paired / copies:.1%}", str(others)]


TITLES = {
    "copies": ["Dataset", "Copies", "F1", "Datalab"],
    "junk": [
        *("Dataset", "Junk", "F1", "Datalab", "AP", "Datalab's AP"),
        *("Dropped", "Relabelled", "Others dropped"),
    ],
    "untouched": ["Dataset", "Rows", "Duplicates", "Datalab", "Outliers", "Datalab's", "Dropped"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of make_data.py")
    parser.add_argument("--set-aside", action="store_true", help="the published datasets")
    parser.add_argument("--scaling", type=int, nargs="+", metavar="ROWS", help="time these instead")
    parser.add_argument("--width", type=int, default=64, help="of the rows that are timed")
    parser.add_argument("--seed", type=int, default=0)
    add_results_option(parser)
    args = parser.parse_args()
    if args.scaling:
        titles = ["Rows", "Columns", "CPU seconds", "Pairs found", "False rows"]
        scaling(1000, args.width)  # for the imports
        rows = (scaling(size, args.width) for size in args.scaling)
        return table(titles, rows, args.results, "duplicates-scaling")
    if args.data is None:
        parser.error("Name the data folder, or pass --scaling.")
    names = SET_ASIDE if args.set_aside else DEVELOPMENT
    found = [line for name in names for line in compare(args.data, name, args.seed)]
    for issue, titles in TITLES.items():
        rows = (row for kind, row in found if kind == issue)
        table(titles, rows, args.results, f"duplicates-{issue}")


if __name__ == "__main__":
    main()
