"""The probes beside scikit-learn, refitted without each row."""

import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors

from lightning_symnoise._scoring import probes
from lightning_symnoise._scoring.neighbours import nearest
from tests.trainings import blobs

LABELS = torch.arange(60) % 3
FEATURES = blobs(LABELS, width=5, distance=0.7)


def dense(found, classes=3):
    return torch.zeros(len(found.own), classes).scatter(
        1, found.top.classes.long(), found.top.probabilities
    )


@pytest.mark.parametrize("distinct", [60, 23])
def test_ridge_equals_a_refit_without_each_row_and_its_copies(monkeypatch, distinct):
    sets = torch.arange(60) % distinct
    features = FEATURES[sets]
    monkeypatch.setattr(probes, "_PENALTIES", torch.tensor([0.1]))
    x = features - features.mean(0)
    model, targets = Ridge(0.1 * float(x.square().sum()) / 5), torch.eye(3)[LABELS]
    others = sets[:, None] != sets
    shares = [model.fit(x[kept], targets[kept]).predict(x[~kept])[0] for kept in others]
    expected = (8 * torch.stack(list(map(torch.from_numpy, shares)))).softmax(1).float()
    torch.testing.assert_close(
        dense(probes.probe(features, LABELS, 3)[0]), expected, atol=1e-4, rtol=0
    )


def test_neighbours_vote_by_rank():
    nearest = NearestNeighbors(n_neighbors=20).fit(FEATURES).kneighbors(return_distance=False)
    weights = 1 / (torch.arange(20) + 3)
    votes = (torch.eye(3)[LABELS[nearest]] * weights[:, None]).sum(1) / weights.sum()
    torch.testing.assert_close(dense(probes.probe(FEATURES, LABELS, 3)[2]), (8 * votes).softmax(1))


@pytest.mark.parametrize("most", [20_000, 30])
def test_no_row_sees_its_own_label(monkeypatch, most):
    monkeypatch.setattr(probes, "_PENALTIES", torch.tensor([0.1]))
    monkeypatch.setattr(probes, "_MOST_TRAINING_ROWS", most)
    before = probes.probe(FEATURES, LABELS, 3)
    for row in range(0, 60, 7):
        changed = LABELS.index_fill(0, torch.tensor([row]), (row + 1) % 3)
        for one, other in zip(before, probes.probe(FEATURES, changed, 3), strict=True):
            torch.testing.assert_close(dense(one)[row], dense(other)[row], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("folds", "most"), [(torch.arange(300) % 10, 300), (None, 300), (None, 150)]
)
def test_a_copy_does_not_vouch_for_a_row(monkeypatch, folds, most):
    monkeypatch.setattr(probes, "_MOST_TRAINING_ROWS", most)
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(150, 200, generator=generator).repeat(2, 1)
    labels = torch.randint(3, (150,), generator=generator).repeat(2)
    for found in probes.probe(features, labels, 3, folds):
        assert (found.top.classes[:, 0] == labels).float().mean() < 0.55


@pytest.mark.parametrize("rows", [20, 40, 120])
def test_few_rows_of_many_columns_do_not_give_their_labels_away(rows):
    generator = torch.Generator().manual_seed(rows)
    labels = torch.randint(2, (rows,), generator=generator)
    for found in probes.probe(torch.randn(rows, 512, generator=generator), labels, 2):
        assert (found.top.classes[:, 0] == labels).float().mean() < 0.8


def test_blank_rows_and_constant_features():
    for found in probes.probe(torch.ones(60, 4), LABELS.index_fill(0, torch.arange(5), -1), 3):
        assert found.known.tolist() == [False] * 5 + [True] * 55
        assert found.own.isfinite().all()


def test_ridge_by_fold_and_beyond_its_rows_equals_refits(monkeypatch):
    monkeypatch.setattr(probes, "_PENALTIES", torch.tensor([0.1]))
    x, folds, sets = FEATURES - FEATURES[:48].mean(0), torch.arange(60) // 3 % 4, torch.arange(60)
    monkeypatch.setattr(probes, "_MOST_TRAINING_ROWS", 48)
    chunks = probes._ridge(x, LABELS, 3, sets, folds, probes._Map(lambda part: part))
    found = torch.cat([shares for shares, _ in chunks])
    model = Ridge(0.1 * float(x[:48].square().sum()) / 5, fit_intercept=False)
    for out in [*((folds == fold) & (sets < 48) for fold in range(4)), sets >= 48]:
        kept = ~out & (sets < 48)
        expected = model.fit(x[kept], torch.eye(3)[LABELS[kept]] - 1 / 3).predict(x[out]) + 1 / 3
        assert found[out].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("width", [2, 100])  # with and without eigenvalues near 0
def test_kernel_features_give_the_kernel_on_the_landmarks(width):
    x = torch.randn(80, width, generator=torch.Generator().manual_seed(0)) / width**0.5
    z = probes._kernel_map(x)(x)
    assert (z.shape[1] == 80) == (width == 100)
    assert (z @ z.T).numpy() == pytest.approx(rbf_kernel(x, gamma=1), abs=1e-3)


def test_cells_find_nearly_all_the_neighbours_outside_a_rows_fold():
    x, folds = (
        torch.randn(7_000, 4, generator=torch.Generator().manual_seed(0)),
        torch.arange(7_000) % 5,
    )
    found, others = nearest(x, 6_500, folds, 20)[folds == 0], (folds[:6_500] != 0).nonzero()[:, 0]
    exact = NearestNeighbors(n_neighbors=20).fit(x[others]).kneighbors(x[folds == 0])[1]
    assert (folds[found] != 0).all()
    assert (found == others[exact]).float().mean() > 0.99


def test_cells_of_equal_rows_have_no_neighbours():
    assert (nearest(torch.zeros(6_001, 2), 100, torch.zeros(6_001), 3) == -1).all()
