from functools import partial

import pytest
import torch
from scipy import stats

from lightning_symnoise.functional import (
    asymmetric_noise,
    instance_noise,
    one_sided_noise,
    symmetric_noise,
)

LABELS = torch.arange(40_000) % 10
FEATURES = torch.randn(len(LABELS), 2, 3, generator=torch.Generator().manual_seed(0))
MODELS = {
    "symmetric": symmetric_noise,
    "asymmetric": partial(asymmetric_noise, mapping="mnist"),
    "instance": partial(instance_noise, features=FEATURES),
    "one_sided": one_sided_noise,
}
every_model = pytest.mark.parametrize("noise", MODELS.values(), ids=MODELS)


def assert_follows(noisy, transition):
    counts = (LABELS * 10 + noisy).bincount(minlength=100).view(10, 10).double()
    expected = transition.double() * len(LABELS) / 10
    possible = expected > 0
    assert counts[~possible].sum() == 0
    statistic = ((counts - expected)[possible] ** 2 / expected[possible]).sum()
    assert stats.chi2.sf(statistic, int(possible.sum()) - 10) > 1e-3


def transition_of(pairs, rate):
    matrix = torch.eye(10)
    for source, target in pairs:
        matrix[source, source], matrix[source, target] = 1 - rate, rate
    return matrix


@pytest.mark.parametrize("rate", [0.1, 0.4, 1.0])
def test_symmetric_counts_follow_the_matrix(rate):
    matrix = torch.full((10, 10), rate / 9).fill_diagonal_(1 - rate)
    assert_follows(symmetric_noise(LABELS, rate), matrix)


def test_symmetric_reaches_classes_without_samples():
    noisy = symmetric_noise(torch.zeros(500, dtype=torch.uint8), 1.0, num_classes=4)
    assert noisy.unique().tolist() == [1, 2, 3]


def test_a_higher_rate_adds_flips():
    low, high = symmetric_noise(LABELS, 0.1), symmetric_noise(LABELS, 0.2)
    assert torch.equal(low[low != LABELS], high[low != LABELS])


@pytest.mark.parametrize(
    ("mapping", "pairs"),
    [
        ("mnist", [(7, 1), (2, 7), (3, 8), (5, 6), (6, 5)]),
        ("cifar10", [(9, 1), (2, 0), (4, 7), (3, 5), (5, 3)]),
        ({0: 1, 1: 2, 2: 3}, [(0, 1), (1, 2), (2, 3)]),
    ],
)
def test_asymmetric_counts_follow_the_matrix(mapping, pairs):
    assert_follows(asymmetric_noise(LABELS, 0.4, mapping), transition_of(pairs, 0.4))


def test_cifar100_cycles_within_the_real_superclasses():
    classes = torch.arange(100)
    step = asymmetric_noise(classes, 1.0, "cifar100")
    assert (step != classes).all()
    assert torch.equal(step[step[step[step[step]]]], classes)
    beaver, dolphin, otter, seal, whale = 4, 30, 55, 72, 95
    cycle = [beaver, dolphin, otter, seal, whale]
    assert step[cycle].tolist() == [*cycle[1:], beaver]


def test_one_sided_only_hides_the_source():
    noisy = one_sided_noise(LABELS, 0.3, source=4, target=2)
    assert_follows(noisy, transition_of([(4, 2)], 0.3))


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.4])
def test_instance_rate_is_the_truncated_normals_mean(rate):
    mean = stats.truncnorm.mean(-rate / 0.1, (1 - rate) / 0.1, loc=rate, scale=0.1)
    flips = int((instance_noise(LABELS, rate, FEATURES) != LABELS).sum())
    assert stats.binomtest(flips, len(LABELS), mean).pvalue > 1e-3


def test_instance_targets_depend_on_the_features():
    labels, kind = torch.zeros(2000, dtype=torch.long), torch.arange(2000) % 2
    features = (2.0 * kind - 1)[:, None] * torch.full((8,), 255.0)
    noisy = instance_noise(labels, 0.5, features, num_classes=10)
    first, second = (noisy[(noisy != 0) & (kind == k)].unique().tolist() for k in (0, 1))
    assert len(first) == len(second) == 1
    assert first != second


@every_model
def test_seeded_and_without_side_effects(noise):
    labels, state = LABELS.clone(), torch.get_rng_state()
    noisy = noise(labels, 0.3, seed=1)
    assert torch.equal(noisy, noise(labels, 0.3, seed=1))
    assert not torch.equal(noisy, noise(labels, 0.3, seed=2))
    noise(labels, 0.0).zero_()
    assert torch.equal(labels, LABELS)
    assert torch.equal(state, torch.get_rng_state())


@every_model
def test_blank_labels_stay_blank(noise):
    labels = LABELS.clone()
    labels[::3], labels[1::7] = -1, -100
    noisy = noise(labels, 0.9)
    assert torch.equal(noisy[labels < 0], labels[labels < 0])
    assert (noisy[labels >= 0] >= 0).all()


def test_flips_are_independent_of_a_users_draws_from_the_same_seed():
    draws = torch.rand(len(LABELS), dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    flipped = symmetric_noise(LABELS, 0.2, seed=0) != LABELS
    assert draws[flipped].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: symmetric_noise(LABELS, 20), "from 0 to 1"),
        (lambda: symmetric_noise(LABELS.numpy(), 0.2), "as a tensor"),
        (lambda: symmetric_noise(LABELS.float(), 0.2), "integer labels"),
        (lambda: symmetric_noise(LABELS[:, None], 0.2), "integer labels"),
        (lambda: symmetric_noise(LABELS, 0.2, num_classes=5), "label 9"),
        (lambda: symmetric_noise(LABELS * 0, 0.2), "another class"),
        (lambda: asymmetric_noise(LABELS, 0.2, "svhn"), "cifar100"),
        (lambda: asymmetric_noise(LABELS, 0.2, {1: -1}), "count from 0"),
        (lambda: instance_noise(LABELS, 0.2, FEATURES[:5]), "features for 40000"),
        (lambda: instance_noise(LABELS, 0.2, FEATURES / 0), "infinite"),
        (lambda: one_sided_noise(LABELS, 0.2, source=0), "must differ"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
