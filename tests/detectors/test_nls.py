import pytest
import torch
from torch.nn import functional as F

from lightning_symnoise.detectors import NLS, Batch
from tests.detectors.made import batch_of, end_epoch
from tests.ensemble.made import K, blobs, mlp


def warm(**options):
    detector = NLS(mlp, K, seed=0, **options)
    detector.start(240)
    end_epoch(detector, *blobs()[:2])
    return detector


def loss_of(detector, logits, labels):
    return detector.loss(Batch(inputs=None, labels=labels, index=labels, logits=[logits]))


def test_the_warm_up_is_cross_entropy():
    x, labels, _ = blobs()
    detector = NLS(mlp, K, smoothing=-2)
    detector.start(240)
    loss = detector.loss(batch_of(detector, x, labels))
    torch.testing.assert_close(loss, F.cross_entropy(detector(x), labels))


@pytest.mark.parametrize("rate", [-0.2, -8.0])
def test_the_loss_is_torchs_for_a_soft_target_on_floored_probabilities(rate):
    logits, labels = 3 * torch.randn(240, K), blobs()[1]
    floor = -rate / (1 - rate) / K
    target = (1 - rate) * F.one_hot(labels, K) + rate / K
    # torch normalises the floored probabilities again, which adds a constant.
    expected = F.cross_entropy((logits.softmax(1) + floor).log(), target)
    expected -= torch.tensor(1 + K * floor).log()
    torch.testing.assert_close(loss_of(warm(smoothing=rate), logits, labels), expected)


def test_the_default_rate_cancels_symmetric_noise():
    detector, logits = warm(), torch.randn(1, K)
    noisy = torch.tensor([0] * 8 + [1, 2])  # class 0 at the noise rate of 0.2
    clean = -(logits.softmax(1)[0, 0] + 0.1).log()
    torch.testing.assert_close(loss_of(detector, logits.expand(10, K), noisy), clean)


def test_the_loss_is_bounded_below():
    losses = [loss_of(warm(), size * torch.eye(K), torch.arange(K)) for size in (50, 5000)]
    torch.testing.assert_close(*losses)
