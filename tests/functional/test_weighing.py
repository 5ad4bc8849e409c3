"""The default rule, on beliefs whose errors are known."""

import pytest
import torch

from lightning_symnoise.functional import symmetric_noise
from lightning_symnoise.functional._evidence import lost_classes
from lightning_symnoise.functional._hst import Belief
from lightning_symnoise.functional._pool_verdict import read_belief
from lightning_symnoise.functional._weighing import decide, examine
from tests.trainings import calibration_error

ROWS, K = 12_000, 6
TRUTH = torch.arange(ROWS) % K


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def held(strength=3.0):
    """The true classes' exact probabilities, given a noisy look at each row."""
    return (strength * (strength * torch.eye(K)[TRUTH] + normal(1, ROWS, K))).softmax(1)


def judged(probabilities, labels, trusted=()):
    classes = probabilities.shape[1]
    belief = Belief(*reversed(probabilities.sort(1, descending=True)))
    case = examine(read_belief(belief, labels, classes), classes, trusted)
    return case, decide(case)


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_random_errors_on_hard_data_are_counted_apart_from_the_models_own(rate):
    labels = symmetric_noise(TRUTH, rate)
    case, decision = judged(held(2.5) * (1 - rate * K / (K - 1)) + rate / (K - 1), labels)
    assert case.disputed > rate + 0.07
    assert float(decision.score.mean()) == pytest.approx(rate, abs=0.03)
    assert calibration_error(decision.score, labels != TRUTH) < 0.05
    assert not case.blurred


def test_errors_on_hard_rows_between_look_alikes_are_taken_for_peoples():
    logits, gap = 9 * torch.eye(K)[TRUTH], (2.5 + 1.5 * normal(3, ROWS)).abs()
    alike = torch.where(normal(4, ROWS) > 0, TRUTH + 1, TRUTH - 1) % K
    logits[torch.arange(ROWS), alike] = 9 - gap
    probabilities = logits.softmax(1)
    labels = probabilities.multinomial(1, generator=torch.Generator().manual_seed(0))[:, 0]
    case, decision = judged(probabilities, labels)
    assert case.blurred
    assert decision.score.mean() > 1.5 * case.floor


def test_a_sure_error_of_unclear_class_is_dropped():
    labels = symmetric_noise(TRUTH, 0.1)
    probabilities = 0.9 * held(5) + 0.1 / K
    unclear = (labels != TRUTH) & (torch.arange(ROWS) < 600)
    probabilities[unclear] = (1.002 - torch.eye(K)[labels[unclear]]) / (K - 1 + 0.002 * K)
    _, decision = judged(probabilities, labels)
    assert decision.drop.equal(unclear)
    assert not decision.relabel[unclear].any()
    assert decision.relabel[(labels != TRUTH) & ~unclear].float().mean() > 0.95


def test_a_trusted_label_is_no_evidence_of_noise():
    """The model takes half of class 0 for class 1, and every label is right."""
    believed = TRUTH.masked_fill((TRUTH == 0) & (normal(5, ROWS) > 0), 1)
    probabilities = (4 * torch.eye(K)[believed] + 0.3 * normal(6, ROWS, K)).softmax(1)
    assert judged(probabilities, TRUTH)[1].score.mean() > 0.05
    case, decision = judged(probabilities, TRUTH, trusted=[0])
    assert case.floor == 0
    assert not decision.flagged.any()
    assert not decision.score[TRUTH == 0].any()


@pytest.mark.parametrize(("doubts", "lost"), [(100, False), (30, True)])
def test_a_small_class_that_noise_has_swamped_is_not_lost(doubts, lost):
    sizes = torch.tensor([1000, 1000, 1000, doubts + 12])
    labels = torch.arange(4).repeat_interleave(sizes)
    doubted = torch.cat([torch.arange(n) < min(100, n - 12) for n in sizes.tolist()])
    assert lost_classes(labels, doubted, 4).tolist() == [False, False, False, lost]
