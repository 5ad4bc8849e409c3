"""Finished runs become one verdict."""

from dataclasses import replace

import pytest
import torch
from torch.utils.data import Subset

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise.report import ReportWarning
from tests.runs import N, Scripted, dataset, loader, rows, trainer

LABELS = rows()[1]


def run(wrong, data=None, name=None):
    """A run that takes the rows in ``wrong`` for the next class, and agrees with the rest."""
    guesses = LABELS.clone()
    guesses[wrong] = (guesses[wrong] + 1) % 3
    crt = CRTCallback(window="all", save_report=False)
    fitter = trainer(crt)
    fitter.fit(Scripted(guesses.expand(3, N)), loader() if data is None else data)
    if name:
        fitter.save_checkpoint(name)
    return crt.report()


def test_reports_files_and_checkpoints_vote():
    first, second, third = run([0, 1, 2]), run([0, 1, 3]), run([0, 4], name="third.ckpt")
    second.save("second")
    pooled = NoiseReport.pool([first, "second", "third.ckpt"])
    assert pooled.flagged.nonzero()[:, 0].tolist() == [0, 1]
    assert pooled.corrected.equal(run([0, 1]).corrected)
    assert pooled.mass[:3].tolist() == pytest.approx([1, 2 / 3, 2 / 3])
    assert pooled.score[0] > pooled.score[1] > pooled.score[2] > pooled.score[5]
    assert pooled.fingerprint == first.fingerprint
    torch.testing.assert_close(NoiseReport.pool([third, first, second]).score, pooled.score)


def test_a_run_votes_only_on_the_rows_that_it_saw():
    partial = [run([k], loader(sampler=range(5, N))) for k in (7, 8)]
    pooled = NoiseReport.pool([*partial, run([0])])
    assert pooled.labels.equal(LABELS)
    assert pooled.flagged.nonzero()[:, 0].tolist() == [0]


def test_other_data_is_refused():
    report = run([0])
    with pytest.raises(ValueError, match="other rows"):
        NoiseReport.pool([report, run([0], loader(Subset(dataset(), range(N - 1, -1, -1))))])
    with pytest.raises(ValueError, match="other rows"):
        NoiseReport.pool([report, replace(report, ids=[str(row) for row in range(N)])])
    with pytest.raises(ValueError, match="another label"):
        NoiseReport.pool([report, replace(report, labels=LABELS.roll(1))])
    with pytest.raises(ValueError, match="no reports"):
        NoiseReport.pool([])


def test_warnings_carry_over_and_copies_are_pointed_out():
    report = run([0])
    doubted = replace(report, warnings=(ReportWarning("too_short", "Train for longer."),))
    warnings = {one.code: one.message for one in NoiseReport.pool([report, doubted]).warnings}
    assert warnings["too_short"] == "In run 1: Train for longer."
    assert "duplicate_runs" in warnings
