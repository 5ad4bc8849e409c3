import pytest
import torch
from torch.nn import functional as F

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.detectors import CoTeaching
from tests.detectors.made import batch_of, end_epoch
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer


def test_each_network_trains_on_the_small_losses_of_the_other():
    x, labels, _ = blobs(43)
    labels[:3] = -100
    detector = CoTeaching(mlp, K, seed=0)
    detector.start(43)
    for errors, kept in [([0.1], 36), ([0.1] * 2, 32), ([0.1] * 3, 32)]:
        sweep = end_epoch(detector, x, labels, errors=errors)
        batch = batch_of(detector, x, labels)
        losses = [F.cross_entropy(logits, labels, reduction="none") for logits in batch.logits]
        picks = [sorted(range(3, 43), key=own.tolist().__getitem__)[:kept] for own in losses]
        assert set(picks[0]) != set(picks[1])
        loss = detector.loss(batch)
        torch.testing.assert_close(loss, losses[0][picks[1]].mean() + losses[1][picks[0]].mean())
        for gradient, pick in zip(
            torch.autograd.grad(loss, batch.logits), picks[::-1], strict=True
        ):
            assert gradient.any(1).nonzero()[:, 0].tolist() == sorted(pick)
    worst = (losses[0] + losses[1]).argsort()[-8:]
    assert detector.detect(sweep).flagged.nonzero()[:, 0].tolist() == sorted(worst.tolist())


def test_forgetting_nothing_is_two_plain_runs():
    detector, twin = (CoTeaching(mlp, K, seed=0, optimizer=quick, forget_rate=0) for _ in range(2))
    trainer(max_epochs=2).fit(HSTEnsemble([detector], 0.2), loader())
    for network in twin.networks:
        optimizer = quick(network.parameters())
        for x, labels in [*loader(), *loader()]:
            optimizer.zero_grad()
            F.cross_entropy(network(x), labels).backward()
            optimizer.step()
    torch.testing.assert_close(weights(detector), weights(twin), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("own_rate", "waits"), [(None, True), (0.3, False)])
def test_it_waits_for_a_rate(own_rate, waits):
    detector = CoTeaching(mlp, K, forget_rate=own_rate)
    detector.start(240)
    end_epoch(detector, *blobs()[:2], errors=[0.2, 0.2], noise_rate=None)
    assert (detector.state["forget"] == 0) == waits
