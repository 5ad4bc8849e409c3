import itertools

import numpy as np
import pytest
import torch
from scipy.stats import entropy as scipy_entropy

from lightning_symnoise._maths import hst as hst


def members(seed, n=4, rows=60, classes=5):
    """Dense probabilities that lean to the truth, the same as beliefs, and the truth."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.randint(classes, (rows,), generator=generator)
    logits = torch.randn(n, rows, classes, generator=generator) + 2 * torch.eye(classes)[truth]
    dense = logits.softmax(2)
    return dense, [hst.TopK(*reversed(each.topk(classes))) for each in dense], truth


@pytest.mark.parametrize("seed", range(5))
def test_both_tests_follow_section_3_3(seed):
    dense, top_ks, truth = members(seed)
    labels = torch.where(torch.arange(60) % 2 == 0, truth, truth.roll(1))
    labels[0] = -1
    running, changes = torch.zeros(60, 5), []
    for i, f in enumerate(dense, 1):
        before, running = running, ((i - 1) * running + f) / i
        changes.append((before.argmax(1) != running.argmax(1)).float().mean().item())

    mean = hst.mean_top_k(top_ks, 5)
    torch.testing.assert_close(mean.probabilities, running.gather(1, mean.classes))
    assert hst.settling(top_ks, 5) == pytest.approx(changes[1:])

    sure = torch.tensor(scipy_entropy(running, base=5, axis=1)) <= 0.7
    differs = (running.argmax(1) != labels) & (labels >= 0)
    assert (differs & sure).any()
    assert (differs & ~sure).any()
    assert hst.low_entropy_test(mean, labels, 5, 0.7).equal(differs & sure)

    tops = dense.argmax(2)
    unanimous = [len(set(row)) == 1 for row in tops.T.tolist()]
    assert hst.unanimous_test(top_ks, labels).equal(torch.tensor(unanimous) & differs)
    pairs = [(a == b).float().mean() for a, b in itertools.combinations(tops, 2)]
    assert hst.agreement(top_ks) == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize("seed", range(5))
def test_theorem_5(seed):
    dense, top_ks, truth = members(seed)
    residuals = (dense - torch.eye(5)[truth]).flatten(1) / 60**0.5
    cosines = [abs(a @ b) / a.norm() / b.norm() for a, b in itertools.combinations(residuals, 2)]
    correlation, bound, distance = hst.theorem_5(top_ks, truth)
    assert correlation == pytest.approx(np.mean(cosines), rel=1e-4)
    largest = residuals.norm(dim=1).max().item()
    assert bound == pytest.approx(largest * (1 / 4 + 3 / 4 * correlation) ** 0.5, rel=1e-4)
    assert distance == pytest.approx(residuals.mean(0).norm().item(), rel=1e-4)
    assert distance <= bound


def test_classes_that_are_not_listed_count_as_spread_evenly():
    top_k = hst.TopK(torch.tensor([[7]]), torch.tensor([[0.5]]))
    expected = scipy_entropy([0.5] + [0.5 / 99] * 99, base=100)
    assert hst.entropy(top_k, 100).item() == pytest.approx(expected, rel=1e-5)
