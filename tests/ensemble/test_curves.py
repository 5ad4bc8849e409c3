import csv
from pathlib import Path

import pytest
import torch
from lightning.pytorch.loggers import CSVLogger

from lightning_symnoise import HSTEnsemble
from lightning_symnoise._scoring import probes
from tests.ensemble.made import K, blobs, loader, mlp, quick
from tests.runs import trainer


def fitted(**options):
    pool = HSTEnsemble.from_seeds(mlp, K, 3, seed=0, optimizer=quick, noise_rate=0.25, **options)
    logger = CSVLogger("logs")
    trainer(logger=logger, max_epochs=10).fit(pool, loader())
    with Path(logger.log_dir, "metrics.csv").open() as file:
        *_, last = csv.DictReader(file)
    return pool, {key: float(value) for key, value in last.items() if value}


def test_curves_are_those_of_the_final_members():
    x, y, truth = blobs()
    pool, logged = fitted(true_labels=truth)
    tops = [member(x).argmax(1) for member in pool.members]
    for place, top in enumerate(tops):
        error = (top != y).float().mean()
        assert logged[f"hst/member_error/{place}_Detector"] == pytest.approx(error)
    stability = pool.stability()
    assert logged["hst/active_members"] == 0
    assert logged["hst/agreement"] == pytest.approx(stability.agreement)
    assert logged["hst/changes/member_2"] == pytest.approx(stability.changes[-1])
    assert logged["hst/bound"] == pytest.approx(stability.bound)
    assert logged["hst/error"] == pytest.approx((pool.report().corrected != truth).float().mean())
    assert logged["hst/noise_rate"] == pytest.approx(pool.report().noise_rate)
    assert logged["hst/stopping_rate"] == 0.25
    assert "Theorem 5" in str(stability)

    blind, unscored = fitted()
    assert blind.report() == pool.report()
    assert not {"hst/bound", "hst/f1"} & set(unscored)
    assert "all members share" in str(blind.stability())
    assert blind.stability(torch.as_tensor(truth)) == stability


def test_the_probes_are_fitted_once_for_all_epochs_and_reports(monkeypatch):
    calls, probe = [], probes._neighbours
    monkeypatch.setattr(probes, "_neighbours", lambda *args: calls.append(1) or probe(*args))
    pool, _ = fitted()
    assert len(pool.report()) and len(calls) == 1
