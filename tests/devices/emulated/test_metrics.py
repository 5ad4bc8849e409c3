"""Metrics and functions answer on the device that they are given."""

import torch
from torch import nn

from lightning_symnoise import functional, metrics
from tests.devices.fake_device import DEVICE
from tests.devices.harness import both_rules
from tests.ensemble.made import blobs
from tests.runs import K, rows, seed

X, LABELS, TRUTH = blobs(90)


@both_rules
def test_metrics_and_functions():
    seed()
    logits, index, votes, z = torch.randn(90, K), torch.arange(90), rows(90)[1], torch.rand(2, K)
    votes = torch.stack([votes, LABELS])
    measured = [
        (metrics.ZeroLossFraction(K, tolerance=1.0), logits, LABELS),
        (metrics.CRTVote(90, K, 2), logits, LABELS, index, 1),
        (metrics.RectificationError(), LABELS, TRUTH),
        (metrics.DetectionF1(), votes[0] > 0, LABELS, TRUTH),
        (functional.zero_loss_fractions, votes[0] > 0, LABELS, K),
        (functional.crt_vote, votes, z),
        (functional.crt_mass, votes, z, LABELS),
        (lambda weight: functional.neural_persistence([weight]), X),
        (functional.symmetric_noise, TRUTH, 0.3),
        (functional.asymmetric_noise, TRUTH, 0.3, {0: 1}),
        (functional.one_sided_noise, TRUTH % 2, 0.3),
        (functional.instance_noise, TRUTH, 0.3, X),
    ]
    for function, *given in measured:
        expected = function(*given)
        function = function.to(DEVICE) if isinstance(function, nn.Module) else function
        found = function(*(one.to(DEVICE) if torch.is_tensor(one) else one for one in given))
        assert found.device == DEVICE
        torch.testing.assert_close(found.cpu(), expected)
