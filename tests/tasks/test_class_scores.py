"""The scores of tags and tokens, against naive references and planted errors."""

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from lightning_symnoise import NoiseReport
from lightning_symnoise._state.units import UnitMeans
from lightning_symnoise._tasks import MultiLabel, Tokens, tag_estimates
from lightning_symnoise._tasks.flips import Classes, fit_flips
from tests.tasks.planted import trained


def tags(rows, width, share, apart=8.0):
    """True tags, and the log odds of a model that is calibrated for them."""
    true = (torch.rand(rows, width) < share).float()
    seen = apart * (true - 0.5) + torch.randn(rows, width)
    return true, apart * seen + float(np.log(share / (1 - share)))


@pytest.mark.parametrize("task", ["multilabel", "tokens"])
def test_a_run_finds_the_planted_rows_and_their_rate(task):
    data, report = trained(task)
    assert average_precision_score(data.wrong, report.score) > 0.9
    low, high = report.noise_rate_range
    assert low <= 0.1 <= high
    assert high - low > 0.02  # a standard error of 240 rows


def test_the_rates_of_missing_and_of_extra_tags_are_recovered():
    true, logits = (one[:, 0] for one in tags(100_000, 1, 0.2, apart=4.0))
    flipped = torch.rand(len(true)) < torch.where(true > 0, 0.2, 0.01)
    given = (true.bool() ^ flipped).long()
    classes = Classes(given, 1 - given, given.bincount().float(), torch.tensor([True, False]))
    found = fit_flips(classes, (logits / 2 - 1) * (1 - 2 * given))  # too timid, and biased
    odds = torch.where(given == 0, 0.2 / 0.99, 0.01 / 0.8)
    assert (found.odds.exp() / odds - 1).abs().max() < 0.15
    bayes = (logits * (1 - 2 * given) + odds.log()).sigmoid()
    assert ((found.margin + found.odds).sigmoid() - bayes).abs().mean() < 0.005


@pytest.mark.parametrize("complete", [True, False])
def test_the_probe_is_a_ridge_regression_without_the_row(complete, monkeypatch):
    monkeypatch.setattr(tag_estimates, "_PENALTIES", [0.3])
    x, y = torch.randn(20, 3), (torch.rand(20, 2) < 0.4).float()
    units = MultiLabel(2).observe(torch.zeros(20, 2), y).units()
    units = units if complete else units.take((units.labels > 0) | (units.rows % 2 == units.parts))
    found, _ = tag_estimates.probed(units, x, y.mean(0), complete)
    ridge = Ridge(0.3 * float((x - x.mean(0)).square().sum()) / 3)
    naive = [
        ridge.fit(np.delete(x.numpy(), row, 0), np.delete(y.numpy(), row, 0)).predict(x[[row]])[0]
        for row in range(20)
    ]
    assert np.allclose(found, np.array(naive)[units.rows, units.parts], atol=1e-4)


def test_the_discriminant_is_scikit_learns():
    true, estimates = tags(200, 1, 0.3, apart=1.0)
    units, estimates = MultiLabel(1).observe(estimates, true).units(), estimates[:, 0]
    sides = (
        tag_estimates.Moments.of(estimates[at], units.parts[at], at.sum()[None])
        for at in (units.labels == 0, units.labels == 1)
    )
    found = tag_estimates.discriminant(units, estimates, true.mean(0), *sides)
    naive = LinearDiscriminantAnalysis(solver="lsqr").fit(estimates[:, None], units.labels)
    assert np.allclose(found, naive.decision_function(estimates[:, None]), atol=1e-3)


def test_a_span_counts_once_and_never_across_sentences():
    task, chance = Tokens(2), torch.tensor([[0.5, 0.5, 0, 0], [0.5, 0, 0, 0.5], [0.5, 0, 0, 0]])
    units = task.observe(torch.zeros(3, 4, 2), torch.zeros(3, 4)).units()
    assert task.row_chance(chance.flatten(), units, 3).tolist() == pytest.approx([0.5, 0.75, 0.5])


def test_passes_are_averaged_in_log_odds_by_their_merit():
    task, (true, logits) = MultiLabel(3), tags(50, 3, 0.3, apart=1.5)
    passes = [task.observe(scale * logits, true).units() for scale in (0.5, 1, 1.5)]
    means = UnitMeans.empty(task, 50)
    for units in passes:
        means = means.with_pass(units, torch.arange(50))
    weights = [task.merit(units, 50) ** 4 for units in passes]
    naive = np.average([units.values.logit().numpy() for units in passes], 0, weights)
    assert np.allclose(means.units.values.logit(), naive, atol=1e-3)


def test_missing_ones_are_found_among_thousands_of_rare_tags():
    true, logits = tags(1_000, 2_000, 0.001)
    given = true * (torch.rand_like(true) > 0.05)
    wrong = (given != true).any(1)
    report = NoiseReport.from_probabilities((logits / 4).sigmoid(), given, task="multilabel")
    assert average_precision_score(wrong, report.score) > 0.9
    low, high = report.noise_rate_range
    assert low <= wrong.float().mean() <= high


@pytest.mark.parametrize("width", [5, 100, None])
def test_random_predictions_flag_nothing_and_say_so(width):
    if width:
        given = torch.rand(400, width), (torch.rand(400, width) < 2 / width).float()
    else:
        given = torch.randn(400, 8, 3).softmax(2), torch.randint(3, (400, 8))
    report = NoiseReport.from_probabilities(*given, task="multilabel" if width else "tokens")
    assert not report.flagged.any()
    assert report.noise_rate_range == (0, 1)
    assert [one.code for one in report.warnings] == ["nothing_learnt"]


@pytest.mark.parametrize("task", ["multilabel", "tokens"])
def test_clean_targets_are_left_alone(task):
    true, logits = tags(500, 6, 0.3)
    shares = (logits / 6).sigmoid()
    shares = shares if task == "multilabel" else torch.stack([1 - shares, shares], 2)
    report = NoiseReport.from_probabilities(shares, true.long(), task=task)
    assert not report.flagged.any()
    assert report.noise_rate_range[0] == 0
    assert report.noise_rate_range[1] < 0.05
