import numpy as np
import pytest
import torch
from sklearn.isotonic import isotonic_regression

from lightning_symnoise._scoring import calibrate_scores, draw_rows
from lightning_symnoise._scoring.logistic import posterior, sigmoid
from lightning_symnoise._scoring.policy import best_threshold
from lightning_symnoise._scoring.spot_check import _rising

CURVES = {
    "exact": lambda odds: odds.sigmoid(),
    "far too low": lambda odds: (odds / 2 + 1).sigmoid(),
    "a floor and a ceiling": lambda odds: 0.1 + 0.7 * (2 * odds).sigmoid(),
    "a step": lambda odds: (odds > -1).float(),
    "useless": lambda odds: torch.full_like(odds, 0.2),
    "clean": torch.zeros_like,
}


@pytest.mark.parametrize("curve", CURVES)
def test_the_interval_holds_and_the_scores_are_calibrated(curve):
    held, misses = 0, []
    for seed in range(20):
        generator = torch.Generator().manual_seed(seed)
        odds = 4 * torch.randn(3_000, generator=generator) - 5
        score, true = odds.sigmoid(), CURVES[curve](odds)
        wrong = torch.rand(3_000, generator=generator) < true
        rows = draw_rows(score, 200, seed)
        labels = torch.arange(3_000) % 3
        chance, (low, high) = calibrate_scores(score, labels, rows, wrong[rows], (0, 1))
        held += low <= int(wrong.sum()) / 3_000 <= high
        others = torch.ones_like(wrong).index_fill(0, rows, False)
        misses.append((chance - true)[others].abs().mean())
        assert high - low < 0.16
        others &= labels == 0
        assert (chance[others][score[others].argsort()].diff() >= 0).all()
    assert held >= 16
    assert np.mean(misses) < 0.06


def test_labels_that_are_wrong_more_often_get_higher_scores():
    generator = torch.Generator().manual_seed(0)
    odds, labels = 2 * torch.randn(9_000, generator=generator) - 2, torch.arange(9_000) % 3
    true = (odds + 1.5 * (labels - 1)).sigmoid()
    wrong = torch.rand(9_000, generator=generator) < true
    rows = draw_rows(odds.sigmoid(), 300, 0)
    chance, _ = calibrate_scores(odds.sigmoid(), labels, rows, wrong[rows], (0, 1))
    assert chance.view(-1, 3).mean(0) == pytest.approx(true.view(-1, 3).mean(0), abs=0.05)


@pytest.mark.parametrize("seed", range(30))
def test_any_scores_give_distinct_rows_and_a_sound_fit(seed):
    generator = torch.Generator().manual_seed(seed)
    size, n = (int(torch.randint(1, top, (), generator=generator)) for top in (90, 70))
    levels = torch.tensor([0, 1, 1e-40, 0.5, 1 - 1e-7, 0.2])[: seed % 6 + 1]
    score = levels[torch.randint(len(levels), (size,), generator=generator)]
    rows = draw_rows(score, n, seed)
    assert len(rows.unique()) == len(rows) == min(n, size)
    wrong = torch.rand(len(rows), generator=generator) < seed / 29
    chance, (low, high) = calibrate_scores(
        score, torch.arange(size) % (seed + 1), rows, wrong, (0, 1)
    )
    assert torch.equal(chance[rows], wrong.float())
    assert 0 <= chance.min() <= chance.max() <= 1
    assert 0 <= low - 1e-6 * (low > 0) <= chance.mean() <= high + 1e-6 <= 1 + 1e-6


def test_rows_that_tie_are_drawn_evenly_and_come_shuffled():
    score = torch.zeros(10_000).index_fill(0, torch.arange(9_000, 10_000), 0.5)
    rows = draw_rows(score, 400, 0)
    assert 0.3 < (rows >= 9_000).float().mean() < 0.6
    assert (rows[rows < 9_000] // 3_000).bincount().min() > 45
    assert 0.25 < (rows[:100] >= 9_000).float().mean() < 0.65


def test_the_posterior_equals_a_sum_over_a_grid():
    grid = np.linspace(-8, 8, 4_001)
    likelihoods, results = [], []
    for size, hits in ((1, 0), (5, 3)):
        chance = sigmoid(-1 + 2 * grid)
        density = np.exp(-(grid**2) / 2) * chance**hits * (1 - chance) ** (30 - hits)
        # However many features there are, the log-odds have the same prior.
        features = np.full((1, size), 2 / size**0.5)
        counts = np.array([hits]), np.array([30])
        results.append(posterior(np.array([-1]), features, *counts, np.random.default_rng(0)))
        likelihoods.append(np.log(density.sum()))
        chances = sigmoid(-1 + results[-1].draws @ features[0])
        assert results[-1].weights @ chances == pytest.approx(
            density @ chance / density.sum(), rel=0.05
        )
    gap = results[0].evidence - results[1].evidence
    assert gap == pytest.approx(likelihoods[0] - likelihoods[1], abs=0.05)


def test_the_rising_curve_is_isotonic_regression():
    values, weights = np.random.default_rng(0).random((2, 50))
    values = (values + np.linspace(0, 1, 50)) / 2
    curve = _rising(values, weights)
    assert curve == pytest.approx(isotonic_regression(values, sample_weight=weights), abs=0.01)
    assert (np.diff(curve) > 0).all()


def test_the_threshold_has_the_best_expected_f1():
    chance = torch.rand(200, generator=torch.Generator().manual_seed(0)) ** 3
    cuts = [chance >= level for level in chance]
    best = max(cuts, key=lambda cut: chance[cut].sum() / (cut.sum() + chance.sum()))
    assert torch.equal(chance >= best_threshold(chance), best)
    assert best_threshold(chance / 10) > chance.max() / 10
