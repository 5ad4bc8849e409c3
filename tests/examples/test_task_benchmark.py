"""examples/benchmarks/random_tasks.py still runs, on datasets that it makes itself."""

from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.parametrize(
    ("task", "dataset", "run"), [("multilabel", "topics", 11), ("tokens", "names", 30)]
)
def test_a_run_is_scored_beside_cleanlab(task, dataset, run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "benchmarks")
    script = import_module("random_tasks")
    drawn = script.Drawn(tmp_path, tmp_path, task, 0, run)
    assert drawn.dataset == dataset
    runs = script.with_best_peer(pd.DataFrame(script.results(drawn, retrain=None)))
    assert (runs.rate > 0).all()
    assert (runs.precision > runs.rate).all()  # which is what a random order gets
    assert (runs["cleanlab precision"] > runs.rate).all()
    assert [row[0] for row in script.figures(runs, "route")] == ["callback", "probabilities"]
