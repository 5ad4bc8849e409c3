"""Near-duplicates and outliers in made features."""

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.spatial import KDTree

from lightning_symnoise._neighbours import JUNK, OUTLIER, junk_marks, outlier_scores, search, survey
from lightning_symnoise._scoring import duplicate_sets
from tests.trainings import blobs

Y = torch.arange(1200) % 4


def groups(values, labels=None, **options):
    return survey(values, torch.full((len(values),), -1) if labels is None else labels, **options)[
        2
    ]


def dropped(values, labels):
    found, none = survey(values, labels), labels < 0
    scores, excess = outlier_scores(found, none)
    marks = junk_marks(found.space, scores >= OUTLIER, excess, labels, labels, none)
    return (marks == JUNK).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(("exact", "cells"), [(10**6, 10**6), (0, 10**6), (0, 0)])
def test_each_search_finds_the_neighbours_that_a_tree_finds(monkeypatch, exact, cells):
    monkeypatch.setattr(search, "MOST_EXACT", exact)
    monkeypatch.setattr(search, "MOST_IN_CELLS", cells)
    points, rows = torch.randn(2000, 4), torch.randperm(2000)[:300]
    wanted = torch.from_numpy(KDTree(points).query(points[rows], 6)[1][:, 1:])
    find = search.searcher(points)
    assert (find(rows, 5) == wanted).float().mean() > 0.9
    assert (find(rows, 1)[:, 0] == wanted[:, 0]).float().mean() > 0.97
    assert find(rows[:1], 5).equal(find(rows, 5)[:1]) and find(rows[:0], 5).shape == (0, 5)


@pytest.mark.parametrize(("width", "noise"), [(6, 0.002), (24, 0.1), (200, 0.1)])
def test_copies_are_grouped_in_any_units_and_without_a_draw(width, noise):
    x = blobs(Y, width)
    sources = torch.tensor([0, 1, 1, 1, *[2] * 50])
    copies = x[sources] + noise * torch.randn(54, width) * (sources < 2)[:, None]
    x = torch.cat([x, copies]) * torch.logspace(-3, 3, width)
    before = torch.get_rng_state()
    assert groups(x).tolist() == [0, 1, 2, *[-1] * 1197, *sources.tolist()]
    assert torch.get_rng_state().equal(before)


def test_faint_noise_on_blank_columns_leaves_a_copy_a_copy():
    x = torch.cat([blobs(Y, 40), torch.zeros(1200, 24)], 1)
    x = torch.cat([x, x[:20] + 0.01 * torch.randn(20, 64)])
    assert groups(x)[-20:].tolist() == list(range(20))
    assert dropped(x, torch.arange(1220) % 4) == []


def test_sparse_rows_that_share_most_words_are_grouped():
    words = (torch.rand(600, 5000) < 0.008).float()
    words[-1], words[-2] = words[0], words[1].index_fill(0, torch.tensor([7]), 1)
    found = survey(sparse.csr_array(words.numpy()), Y[:600], duplicate_sets(words)).groups
    assert found.tolist() == [0, 1, *[-1] * 596, 1, 0]


def chain():
    x = blobs(Y, 32)
    x[:100] = x[0] + torch.linspace(0, 3, 100)[:, None]
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(1200, 1),
        lambda: torch.randn(1200, 2),
        lambda: torch.randn(1200, 3).mul(2).exp(),
        lambda: torch.randint(3, (1200, 6)).float(),
        lambda: torch.cat([torch.randint(2, (1200, 5)), torch.randn(1200, 1)], 1),
        lambda: blobs(Y, 32, distance=1000),
        lambda: torch.zeros(1200, 8),
        lambda: torch.randn(3, 8),
        chain,
    ],
)
def test_rows_that_are_close_by_chance_or_by_class_are_no_duplicates(make):
    x = make()
    assert groups(x).max() == -1 and dropped(x, Y[: len(x)]) == []


def test_small_tight_classes_are_no_duplicates():
    labels = torch.arange(300) // 5
    x = blobs(labels, 32, distance=100)
    assert groups(x).max() == 59 and groups(x, labels).max() == -1


def test_a_networks_dead_features_are_no_duplicates():
    x = blobs(Y, 32).relu()
    x[:100], x[-1] = 0, x[-2]
    assert groups(x, learnt=True).tolist() == [-1] * 1198 + [0, 0]
    assert groups(x).max() == 1


def test_only_far_rows_whose_labels_mean_nothing_are_junk():
    x, far = blobs(Y, 32), 12 * torch.randn(24, 32)

    def with_first(rows, labels=Y):
        return dropped(torch.cat([rows, x[len(rows) :]]), labels)

    assert with_first(far) == list(range(24))
    assert with_first(far[:3]) == []
    assert with_first(far, Y.index_fill(0, torch.arange(20), 2)) == []  # one class's odd rows
    assert with_first(far, Y.index_fill(0, torch.tensor([0]), 4)) == list(range(1, 24))
    assert with_first(x[:24].index_fill(1, torch.tensor([5]), -999)) == []
    assert with_first(x[:48] + 30) == []  # another domain, with the same classes
    heavy = torch.from_numpy(np.random.default_rng(0).standard_t(1.5, (1200, 1))).float()
    assert dropped(heavy * torch.randn(1200, 32), Y) == []
