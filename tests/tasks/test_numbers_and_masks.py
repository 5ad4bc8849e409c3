"""The scorers of regression and pixels, against naive references and on hard honest data."""

import numpy as np
import pytest
import torch
from scipy import ndimage, stats
from sklearn.linear_model import Ridge
from torch.nn import functional as F

from lightning_symnoise import Action, NoiseReport
from lightning_symnoise._tasks import Evidence, Pixels, Regression
from lightning_symnoise._tasks.outliers import student
from lightning_symnoise._tasks.ridge import leave_one_out
from tests.tasks.planted import trained


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scored(predictions, labels, features=None):
    task, columns = Regression(1), (torch.tensor(one)[:, None] for one in (predictions, labels))
    features = None if features is None else torch.tensor(features)
    return task.score(Evidence(task.observe(*columns).units(), len(labels), False, features))


def test_student_is_scipys():
    values = torch.linspace(-9, 9, 7, dtype=torch.float64)
    assert np.allclose(student(values, 2.0, 3.0), stats.t.logpdf(values, 3, scale=2))


def test_leave_one_out_is_a_refit_without_each_row(rng):
    x, y, weights = rng.normal(size=(12, 3)), rng.normal(size=12), rng.random(12)
    found = leave_one_out(*map(torch.tensor, (x, y, weights, np.array([0.3]))))
    for row, rest in enumerate(~np.eye(12, dtype=bool)):
        model = Ridge(0.3 * weights.sum()).fit(x[rest], y[rest], weights[rest])
        assert float(found[row]) == pytest.approx(model.predict(x[[row]])[0])


def test_a_wide_but_honest_spread_is_not_flagged(rng):
    x = rng.normal(size=(1000, 2))
    y = 3 * x[:, 0] + 0.2 * np.exp(x[:, 1]) * rng.normal(size=1000)
    quiet = x[:, 1].argmin()
    y[quiet] += 1.5
    assert (abs(y - 3 * x[:, 0]) > 1.5).sum() > 5
    chance = scored(3 * x[:, 0], y, x).row_chance
    assert chance.argmax() == quiet
    assert (chance > 0.5).sum() == 1


def test_predictions_of_a_logarithm_come_back_on_the_labels_scale(rng):
    x = rng.normal(size=500)
    y = 1000 * np.exp(x + 0.1 * rng.normal(size=500))
    y[:10] /= 10
    found = scored(x, y)
    assert (found.row_chance > 0.5).nonzero()[:, 0].tolist() == list(range(10))
    assert np.allclose(found.suggested[:10], 1000 * np.exp(x[:10]), rtol=0.1)
    assert found.rate_range[0] < 0.02 < found.rate_range[1]


def test_features_find_what_the_network_memorised(rng):
    x = rng.normal(size=(300, 4))
    y = x.sum(1) + 0.1 * rng.normal(size=300)
    y[:15] += 3
    assert scored(y, y, x).row_chance.topk(15).indices.max() < 15


@pytest.mark.parametrize(("default", "dropped"), [(0, False), (999, True)])
def test_a_default_is_dropped_only_if_it_cannot_be_true(rng, default, dropped):
    x = rng.normal(size=400)
    y = 10 + x + 0.2 * rng.normal(size=400)
    y[:60] = default
    report = NoiseReport.from_probabilities(x, y, task="regression")
    assert report.flagged[:60].all()
    assert ((report.action[:60] == Action.DROP) == dropped).all()
    assert ("repeated_value" in [one.code for one in report.warnings]) != dropped


@pytest.mark.parametrize("case", ["unrelated", "constant", "one label", "few"])
def test_no_number_is_judged_without_evidence(rng, case):
    x, y = rng.normal(size=(2, 200))
    cases = {"unrelated": (x, y), "constant": (0 * x, y), "one label": (x, 0 * y)}
    found = scored(*cases.get(case, (x[:3], x[:3])))
    assert (found.learnt, found.rate_range, found.row_chance.sum()) == (False, (0, 1), 0)


def test_a_masks_units_are_those_of_scipys_opening(rng):
    logits = torch.tensor(ndimage.gaussian_filter(rng.normal(size=(3, 20, 24)), (0, 2, 2)) * 30)
    mask = rng.choice([0, 1, 2, 255], (4, 4)).repeat(5, 0).repeat(6, 1)
    known, predicted = mask != 255, logits.argmax(0).numpy()
    margin = logits.numpy().max(0) - np.take_along_axis(logits.numpy(), (mask * known)[None], 0)[0]
    error = ndimage.grey_opening(margin.clip(max=8) * known, 3, mode="nearest") / 8
    units = Pixels(3).observe(logits[None], torch.tensor(mask)[None], 255).units()
    for k in range(3):
        sides = (mask == k, predicted), ((predicted == k) & known, mask)
        shares = [
            error[own & (other == j)].sum() / (own.sum() + 0.2 * mask.size)
            for own, other in sides
            for j in range(3)
        ]
        iou = (sides[0][0] & sides[1][0]).sum() / (sides[0][0] | sides[1][0]).sum()
        assert float(units.values[k]) == pytest.approx(max(shares), rel=1e-4)
        assert units.others[k] == np.argmax(shares)
        assert float(units.other_values[k]) == pytest.approx(1 - iou, abs=1e-3)


def test_a_missing_object_is_flagged_and_jitter_is_not():
    exact = F.pad(torch.ones(40, 12, 12), (6, 6, 6, 6))
    given, shares = exact.roll((1, -1), (1, 2)), 0.01 + 0.98 * exact
    given[:3] = 0
    report = NoiseReport.from_probabilities(shares, given, task="pixels")
    assert report.flagged.nonzero()[:, 0].tolist() == [0, 1, 2]
    blind = NoiseReport.from_probabilities(0 * shares + 0.1, given, task="pixels")
    assert "nothing_learnt" in [one.code for one in blind.warnings]


@pytest.mark.parametrize("task", ["pixels", "regression"])
def test_a_run_finds_planted_errors_and_its_range_holds(task):
    data, report = trained(task)
    low, high = report.noise_rate_range
    assert low < data.wrong.float().mean() < high
    assert report.flagged[data.wrong].all()
    assert report.flagged[~data.wrong].float().mean() < 0.05
