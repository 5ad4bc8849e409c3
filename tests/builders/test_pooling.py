"""Finished runs become one verdict."""

from dataclasses import replace

import pytest
import torch
from torch.utils.data import Subset

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise.report import Action, ReportWarning
from tests.report.made import posterior_report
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


def test_reports_files_and_checkpoints_are_averaged():
    first, second, third = run([0, 1, 2]), run([0, 1, 3]), run([0, 4], name="third.ckpt")
    second.save("second")
    pooled = NoiseReport.pool([first, "second", "third.ckpt"])
    torch.testing.assert_close(pooled.score, (first.score + second.score + third.score) / 3)
    ranges = torch.tensor([one.noise_rate_range for one in (first, second, third)])
    assert pooled.noise_rate_range == pytest.approx(ranges.mean(0).tolist())
    assert pooled.flagged[:2].all() and not pooled.flagged[5:].any()
    assert pooled.mass[:2].tolist() == pytest.approx([1, 2 / 3])
    assert pooled.score[0] > pooled.score[1] > pooled.score[2] > pooled.score[5]
    mean = (first.noise_rate + second.noise_rate + third.noise_rate) / 3
    assert pooled.noise_rate == pytest.approx(mean, rel=1e-4)
    assert pooled.fingerprint == first.fingerprint
    torch.testing.assert_close(NoiseReport.pool([third, first, second]).score, pooled.score)


def test_a_run_votes_only_on_the_rows_that_it_saw():
    partial = [run([k], loader(sampler=range(5, N))) for k in (7, 8)]
    pooled = NoiseReport.pool([*partial, run([0])])
    assert pooled.labels.equal(LABELS)
    assert pooled.score[0] == run([0]).score[0] > pooled.score[7]


def test_a_class_that_any_run_trusts_is_trusted():
    first, second = run([0, 1]), run([0, 1, 2])
    pooled = NoiseReport.pool([first, second, replace(run([3]), trusted_classes=(int(LABELS[0]),))])
    assert pooled.trusted_classes == (int(LABELS[0]),)
    assert pooled.flagged[1] and not pooled.flagged[0]
    assert not pooled.score[LABELS[0] == LABELS].any()


def test_a_label_that_the_runs_would_change_to_different_classes_is_dropped():
    report, _ = posterior_report(noise_rate_range=(0.2, 0.2))
    row = report.cut(budget=1).rows
    others = [k for k in range(4) if k != report.labels[row]]
    runs = [
        replace(report, suggested=k, top_classes=k[:, None], top_weights=torch.ones(len(k), 1))
        for k in (report.suggested.index_fill(0, row, other) for other in others)
    ]
    assert NoiseReport.pool(runs[:1] * 3).action[row] == Action.RELABEL
    assert NoiseReport.pool(runs).action[row] == Action.DROP


def test_rows_are_joined_by_id():
    backwards = run([0], loader(Subset(dataset(), range(N - 1, -1, -1))))
    pooled = NoiseReport.pool([backwards, run([0])])
    assert pooled.labels.equal(LABELS) and pooled.flagged.nonzero().tolist() == [[0]]


def test_other_data_is_refused():
    report = run([0])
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
