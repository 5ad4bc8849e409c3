"""The paper's tables as markdown: our figure, and the paper's in brackets."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from _scores import ROWS, Curve, Results
from _sets import INJECTED, NOISES, STAND_INS, Cell

Study = Mapping[Cell, Results]
MISSING = "not measured"
SHARES = (0.75, 0.9, 1.0)

with (Path(__file__).parent / "published.csv").open(encoding="utf-8") as _file:
    TABLES_1_TO_5 = {
        (row["data"], row["noise"], row["measure"]): row for row in csv.DictReader(_file)
    }
TABLE_6 = {  # with the estimated rate, and with the true one
    ("mnist", "sym20"): (3.10, 3.20),
    ("mnist", "sym40"): (5.78, 5.70),
    ("mnist", "asym40"): (5.05, 5.11),
    ("cifar10", "sym20"): (4.99, 4.86),
    ("cifar10", "sym40"): (7.80, 7.88),
    ("cifar10", "asym40"): (7.15, 7.02),
    ("cifar100", "sym20"): (11.18, 11.02),
    ("cifar100", "sym40"): (15.02, 14.98),
    ("cifar100", "asym40"): (11.25, 11.36),
    ("tfinance", "hidden40"): (16.79, 16.98),
}
TABLE_7 = {"HST": (0.70, 1.15, 1.42), "CRT": (0.13, 0.20, 0.41)}  # hours on 8 GPUs
TABLE_8 = {"NLS with HST": (2.91, 3.20, 4.80, 5.70, 5.11), "seeds": (4.28, 5.31, 6.31, 7.25, 7.23)}


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([f"### {title}\n", lines[0], "|" + "---|" * len(head), *lines[1:], ""])


def figure(values: Sequence[float]) -> str:
    """The mean over the seeds, and their standard deviation if there are several."""
    if not len(values):
        return MISSING
    return f"{np.mean(values):.2f}" + (
        f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    )


def errors(study: Study, number: int, name: str) -> str:
    """Tables 1 to 3."""
    columns = [(name, noise, "error") for noise in NOISES[name]]
    return _by_method(study, f"Table {number}: error on {name}, %", NOISES[name], columns)


def f1_scores(study: Study) -> str:
    columns = [key for key in TABLES_1_TO_5 if key[2] == "f1" and key[0] != "clothing1m"]
    return _by_method(study, "Table 4: F1", [" ".join(key[:2]) for key in columns], columns)


def clothing(study: Study) -> str:
    columns = [("clothing1m", "real", measure) for measure in ("error", "f1", "recall")]
    return _by_method(study, "Table 5: clothing1m", ["Error, %", "F1", "Recall"], columns)


def estimated_rates(study: Study) -> str:
    def row(cell: Cell, paper: tuple[float, float]) -> list[str]:
        pairs = rate_pairs(study[cell])
        ours = [figure([pair[side] for pair in pairs]) for side in (0, 1)]
        cells = (f"{one} ({other:.2f})" for one, other in zip(ours, paper, strict=True))
        return [" ".join(cell), str(len(pairs)), *cells]

    head = ["NLS with HST", "Seeds", "Estimated rate", "True rate"]
    return table("Table 6: error, %", head, (row(*item) for item in TABLE_6.items()))


def rate_pairs(results: Results) -> list[tuple[float, float]]:
    """The errors with the estimated rate and with the true one, for the seeds that have both."""
    estimated, true = (results.scores.get(row, {}) for row in ("NLS with HST", "oracle"))
    return [(estimated[seed].error, true[seed].error) for seed in true if seed in estimated]


def costs(curves: Mapping[str, Curve]) -> str:
    def row(name: str) -> list[str]:
        ours, fall = [MISSING] * len(SHARES), MISSING
        if name in curves:
            means = curves[name].errors.mean(0)
            fall = f"{means[0]:.2f} to {means[-1]:.2f}"
            extra = extra_seconds(curves[name])
            ours = ["no fall" if one is None else f"{one:.0f} s" for one in extra]
        pairs = zip(ours, TABLE_7[name], strict=True)
        return [name, fall, *(f"{one} ({hours:.2f} h)" for one, hours in pairs)]

    head = ["mnist sym20", "Error, %", *(f"{share:.0%} of the fall" for share in SHARES)]
    return table("Table 7: extra training time", head, map(row, TABLE_7))


def extra_seconds(curve: Curve) -> list[float | None]:
    """The time beyond the first point's at which each share of the final fall in error is met."""
    errors, seconds = curve.errors.mean(0), curve.seconds.mean(0)
    falls = errors[0] - errors
    if falls[-1] <= 0:
        return [None] * len(SHARES)
    return [seconds[np.argmax(falls >= share * falls[-1])] - seconds[0] for share in SHARES]


def seed_pools(study: Study) -> str:
    def row(title: str, key: str) -> list[str]:
        pairs = zip(INJECTED, TABLE_8[key], strict=True)
        return [title, *(f"{figure(study['mnist', n].of(key))} ({p:.2f})" for n, p in pairs)]

    rows = row("Five methods, twice each", "NLS with HST"), row("Ten seeds", "seeds")
    return table("Table 8: error on mnist, %", ["EnsembleState", *INJECTED], rows)


def details(study: Study) -> list[str]:
    """What the paper has no table for: F1 and recall in each cell, and the stand-ins' errors."""
    measured = [cell for cell, results in study.items() if results.of("NLS")]

    def one(title: str, measure: str, cells: list[Cell]) -> str:
        rows = [[row, *(figure(study[cell].of(row, measure)) for cell in cells)] for row in ROWS]
        seeds = ["Seeds", *(str(min(len(study[c].of(row)) for row in ROWS)) for c in cells)]
        before = ["Wrong before, %", *(f"{study[cell].before:.2f}" for cell in cells)]
        return table(title, ["", *map(" ".join, cells)], [seeds, before, *rows])

    stand_ins = [cell for cell in measured if cell in STAND_INS]
    wanted = [
        ("Error on the stand-ins, %", "error", stand_ins),
        ("F1 in each measured cell", "f1", measured),
        ("Recall in each measured cell", "recall", measured),
    ]
    return [one(*arguments) for arguments in wanted if arguments[2]]


def _by_method(
    study: Study, title: str, head: Sequence[str], columns: Sequence[tuple[str, str, str]]
) -> str:
    def cell(row: str, name: str, noise: str, measure: str) -> str:
        # Table 4's "sym" and "hidden" are means over four rates, so they need all four.
        parts = [
            study[name, one].scores.get(row, {}) for one in NOISES[name] if one.startswith(noise)
        ]
        seeds = sorted(set.intersection(*map(set, parts)))
        ours = [np.mean([getattr(part[seed], measure) for part in parts]) for seed in seeds]
        return f"{figure(ours)} ({TABLES_1_TO_5[name, noise, measure][row]})"

    return table(title, ["", *head], ([row, *(cell(row, *key) for key in columns)] for row in ROWS))
