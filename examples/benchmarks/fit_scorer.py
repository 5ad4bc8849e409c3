"""Fit the scorer's coefficients to the random benchmark, without the datasets that are set aside.

    python examples/benchmarks/fit_scorer.py DATA --cache runs/random

It rewrites lightning_symnoise/_scoring/coefficients.json. Run it after any change to the terms.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from _random_cache import arguments, for_each_run
from _random_routes import routes
from _random_runs import Run
from sklearn.linear_model import LogisticRegression, QuantileRegressor
from sklearn.model_selection import GroupKFold

from lightning_symnoise._scoring import scorer
from lightning_symnoise._scoring.terms import HELD_OUT, Agreement, range_terms, score_terms

ROWS = 1_000  # of each run that the scores are fitted to; the runs weigh the same
COVERAGE = 0.9


@dataclass(frozen=True)
class Example:
    """One route's terms for every row of one run."""

    kinds: str
    dataset: str
    names: list[str]
    terms: np.ndarray
    bounds: np.ndarray
    wrong: np.ndarray
    agreement: Agreement


def examples(run: Run, record: dict[str, Any]) -> list[Example]:
    found = []
    # These are all drawn from CIFAR-10's images, and so must share a fold.
    dataset = "cifar10" if run.dataset.startswith(("cifar10", "pairs")) else run.dataset
    for route in routes(record):
        evidence = route.evidence()
        truth, evidence = route.truth[evidence.judged], evidence.rows(evidence.judged)
        fits, labels = scorer.fit_kinds(evidence), evidence.labels
        if not fits or (first := next(iter(fits.values()))).model.skill <= scorer.LEAST_SKILL:
            continue
        alone = [{HELD_OUT: first}] if route.name == "callback" and len(fits) == 2 else []
        for some in (fits, *alone):
            names, values = zip(*score_terms(some, labels), strict=True)
            terms = np.column_stack([np.broadcast_to(np.float32(v), len(labels)) for v in values])
            wrong, agreement = (labels != truth).numpy(), Agreement.of(first, labels)
            kinds, bounds = "+".join(some), torch.stack(scorer.bounds(some)).numpy()
            found.append(Example(kinds, dataset, list(names), terms, bounds, wrong, agreement))
    return found


def fit_scores(runs: list[Example]) -> np.ndarray:
    """Rows are in random order, so the first ones are a sample."""
    samples = [replace(run, terms=run.terms[:ROWS], wrong=run.wrong[:ROWS]) for run in runs]
    terms = np.concatenate([run.terms for run in samples]).astype(float)
    wrong = np.concatenate([run.wrong for run in samples])
    weights = np.concatenate([np.full(len(run.wrong), ROWS / len(run.wrong)) for run in samples])
    model = LogisticRegression(C=0.25, fit_intercept=False, solver="newton-cholesky")
    return model.fit(terms, wrong, weights).coef_[0]


def fit_widths(terms: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """``[2, terms]`` for below and above. Misses count relative to the width that is expected."""
    weights = 1 / terms.sum(1)
    ends = (
        QuantileRegressor(quantile=(1 + COVERAGE) / 2, alpha=0, fit_intercept=False)
        .fit(terms, sign * misses, weights / weights.mean())
        .coef_
        for sign in (-1, 1)
    )
    return np.stack(list(ends)).clip(min=0)


def fit(runs: list[Example]) -> dict[str, dict[str, float]]:
    """The range is fitted to the misses of scores that never saw the run's dataset."""
    folds = list(GroupKFold(5).split(runs, groups=[run.dataset for run in runs]))
    spreads, misses = [{}] * len(runs), np.empty(len(runs))
    for kept, out in folds:
        weights = fit_scores([runs[place] for place in kept])
        for place in out:
            chance = torch.from_numpy(
                (runs[place].terms @ weights).clip(*runs[place].bounds)
            ).sigmoid()
            spreads[place] = range_terms(chance, runs[place].agreement)
            misses[place] = runs[place].wrong.mean() - float(chance.mean())
    terms, needed = np.array([list(one.values()) for one in spreads]), np.empty(len(runs))
    for kept, out in folds:
        below, above = fit_widths(terms[kept], misses[kept]) @ terms[out].T + 1e-12
        needed[out] = np.maximum(-misses[out] / below, misses[out] / above)
    # Widen until the range holds as often as it claims, on datasets that it was not fitted to.
    below, above = fit_widths(terms, misses) * np.quantile(needed, COVERAGE)
    return {
        "score": _named(runs[0].names, fit_scores(runs)),
        "below": _named(list(spreads[0]), below),
        "above": _named(list(spreads[0]), above),
    }


def _named(names: list[str], values: np.ndarray) -> dict[str, float]:
    return dict(zip(names, values.round(3).tolist(), strict=True))


def main() -> None:
    parser = arguments(__doc__)
    shipped = Path(scorer.__file__).with_name("coefficients.json")
    parser.add_argument("--out", type=Path, default=shipped)
    given = parser.parse_args()
    runs = [one for found in for_each_run(given, False, examples) for one in found]
    kinds = sorted({run.kinds for run in runs})
    fitted = {kind: fit([run for run in runs if run.kinds == kind]) for kind in kinds}
    given.out.write_text(json.dumps(fitted, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
