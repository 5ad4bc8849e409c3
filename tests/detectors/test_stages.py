"""The shared warm-up rule, and the arithmetic on rows."""

import pytest
import torch

from lightning_symnoise._maths import blend, rank_within
from lightning_symnoise.detectors._stages import has_learnt
from tests.detectors.made import sweep_of

EVEN, SKEWED = torch.arange(100) % 10, (torch.arange(100) < 24).long()


@pytest.mark.parametrize(
    ("errors", "labels", "noise_rate", "max_epochs", "ends"),
    [
        ([0.26, 0.25, 0.24], EVEN, None, 100, 2),
        ([0.7, 0.5, 0.35, 0.3, 0.29, 0.28], EVEN, 0.2, 100, 5),
        ([0.9, 0.9, 0.89, 0.6, 0.3, 0.3], EVEN, None, 100, 6),
        ([0.13, 0.1], EVEN, 0.2, 100, 1),
        ([0.8, 0.6, 0.4, 0.3, 0.25], EVEN, 0.2, 5, 2),
        ([0.24, 0.24, 0.24, 0.21], SKEWED, 0.2, 100, 5),
        ([0.9] * 40, EVEN, None, 100, 30),
    ],
    ids=["quick", "slow", "stalled", "consistent", "short run", "imbalanced", "never"],
)
def test_when_the_warm_up_ends(errors, labels, noise_rate, max_epochs, ends):
    errors, logits = [*errors, errors[-1]], torch.zeros(100, 10)
    verdicts = [
        has_learnt(
            sweep_of(logits, labels, errors[:n], noise_rate=noise_rate, max_epochs=max_epochs)
        )
        for n in range(1, ends + 1)
    ]
    assert verdicts == [False] * (ends - 1) + [True]


def test_a_setback_in_short_epochs_does_not_end_the_warm_up():
    def ends(errors, steps):
        return has_learnt(sweep_of(torch.zeros(100, 10), EVEN, errors, steps=steps))

    setback = [0.8, 0.6, 0.5, 0.4, 0.42]
    assert ends(setback, 200)
    assert not ends(setback, 7)
    assert ends([*setback, 0.4, 0.41, 0.4], 7)


@pytest.mark.parametrize("classes", [2, 10, 25])
@pytest.mark.parametrize("weight", [0.0, 0.3, 1.0])
def test_blending_lists_equals_blending_arrays(classes, weight):
    listed = min(10, classes)
    old, new = (torch.rand(50, classes).softmax(1).topk(listed) for _ in range(2))
    dense = [torch.zeros(50, classes).scatter(1, one.indices, one.values) for one in (old, new)]
    old.indices[0], old.values[0], dense[0][0] = -1, 0, dense[1][0]  # first drawn now
    expected = dense[0].lerp(dense[1], weight).topk(listed)
    found = blend((old.indices, old.values), (new.indices, new.values), weight)
    torch.testing.assert_close(found, (expected.indices, expected.values))


def test_ranks_equal_counting():
    groups, values = torch.randint(7, (80,)), torch.rand(80)
    expected = ((groups[:, None] == groups) & (values[:, None] > values)).sum(1)
    assert rank_within(groups, values).equal(expected)
