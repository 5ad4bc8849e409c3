"""HOC recovers a transition matrix from exact moments, and from planted noise."""

from itertools import product

import pytest
import torch

from lightning_symnoise._maths import hoc as hoc
from lightning_symnoise.functional import symmetric_noise


def clusters(rows=3000, classes=5, noise=0.3, width=16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    truth = torch.arange(rows) % classes
    centres = 3 * torch.randn(classes, width, generator=generator)
    x = centres[truth] + torch.randn(rows, width, generator=generator)
    return x, symmetric_noise(truth, noise, num_classes=classes, seed=seed), truth


def estimate(x, labels, classes=None):
    """With a scout that knows nothing: one predicted class, and equally sure of every row."""
    triples = hoc.neighbour_labels(x, labels, torch.zeros_like(labels), torch.zeros(len(labels)), 1)
    return hoc.estimate(triples, labels, classes or int(labels.max()) + 1)


def share(labels, truth):
    return float((labels != truth).float().mean())


def moments(prior, matrix):
    count = len(prior)
    table = torch.zeros(count, count, count, dtype=torch.float64)
    for k, a, b, c in product(range(count), repeat=4):
        table[a, b, c] += prior[k] * matrix[k, a] * matrix[k, b] * matrix[k, c]
    return table


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("seed", range(3))
def test_exact_moments_give_back_the_prior_and_the_matrix(count, seed):
    generator = torch.Generator().manual_seed(seed)
    prior = torch.randn(count, generator=generator).softmax(0).double()
    spread = torch.randn(count, count, generator=generator).softmax(1).double()
    matrix = 0.6 * torch.eye(count) + 0.4 * spread
    found = hoc.solve(moments(prior, matrix))
    torch.testing.assert_close(found, (prior, matrix), atol=3e-3, rtol=0)


@pytest.mark.parametrize(("classes", "noise"), [(2, 0.2), (5, 0.0), (5, 0.1), (10, 0.5)])
def test_planted_noise(classes, noise):
    x, labels, truth = clusters(classes=classes, noise=noise)
    assert estimate(x, labels).rate == pytest.approx(share(labels, truth), abs=0.02)


def test_a_one_way_flow_out_of_a_rare_class():
    x, _, groups = clusters(4000, classes=10)
    truth = (groups == 0).long()
    labels = truth * (torch.rand(4000, generator=torch.Generator().manual_seed(1)) > 0.3)
    rate, matrix = estimate(x, labels)
    assert rate == pytest.approx(share(labels, truth), abs=0.01)
    torch.testing.assert_close(matrix, torch.tensor([[1, 0], [0.3, 0.7]]), atol=0.06, rtol=0)


@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (20, 0), (3, 1e-3)])
def test_copies_do_not_deflate_it(copies, jitter):
    x, labels, truth = clusters(600)
    x = x.repeat(copies, 1)
    x += jitter * torch.randn(x.shape, generator=torch.Generator().manual_seed(1))
    assert estimate(x, labels.repeat(copies)).rate == pytest.approx(share(labels, truth), abs=0.04)


def test_categories_are_not_taken_for_copies():
    _, labels, truth = clusters()
    rate = estimate(torch.eye(5)[truth], labels).rate
    assert rate == pytest.approx(share(labels, truth), abs=0.03)


def test_blanks_and_absent_classes_play_no_part():
    x, labels, _ = clusters(1400, classes=7)
    rate, matrix = estimate(x, labels)
    names = torch.tensor([3, 10, 11, 40, 77, 78, 99])
    scattered = estimate(torch.cat([x, x + 0.1]), torch.cat([names[labels], labels * 0 - 1]), 100)
    assert scattered.rate == pytest.approx(rate)
    torch.testing.assert_close(scattered.transition[names][:, names], matrix)
    torch.testing.assert_close(scattered.transition.sum(1), torch.ones(100))


def test_many_classes_get_a_rate_without_a_matrix():
    x, labels, truth = clusters(6000, classes=250, noise=0.2)
    rate, matrix = estimate(x, labels)
    assert rate == pytest.approx(share(labels, truth), abs=0.02)
    assert matrix is None


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 47])
@pytest.mark.parametrize("width", [1, 16])
def test_tiny_data_gives_a_share(rows, width):
    x, labels, _ = clusters(47, classes=3, noise=0.1, width=width)
    assert 0 <= estimate(x[:rows], labels[:rows], 3).rate < 1


def test_it_neither_reads_nor_moves_the_global_stream():
    x, labels, _ = clusters(500)
    first = estimate(x, labels)
    state = torch.manual_seed(7).get_state()
    assert estimate(x, labels).transition.equal(first.transition)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("classes", [2, 10])
def test_features_are_informative_unless_the_labels_are_shuffled(classes):
    x, labels, _ = clusters(400, classes)
    x[:, 0] = 1e4 * torch.randn(400, generator=torch.Generator().manual_seed(1))  # an odd unit
    assert hoc.is_informative(x, labels)
    for seed in range(5):
        order = torch.randperm(400, generator=torch.Generator().manual_seed(seed))
        assert not hoc.is_informative(x, labels[order])
