import numpy as np
import torch
from aum import AUMCalculator
from torch.nn import functional as F

from lightning_symnoise.detectors import AUM
from tests.detectors.made import batch_of, end_epoch
from tests.ensemble.made import K, blobs, mlp, quick


def test_flags_and_scores_follow_the_authors_calculator():
    x, labels, _ = blobs()
    detector = AUM(mlp, K, seed=0, optimizer=quick, percentile=90)
    detector.start(len(x))
    moved, optimizer = detector.state["moved"].T, detector.optimizer()
    assert moved.sum(1).tolist() == [len(x) // (K + 1)] * 2
    assert not moved.all(0).any()

    calculators, top_ks = [AUMCalculator("."), AUMCalculator(".")], []
    for epoch in range(1, 5):
        for index in torch.randperm(len(x)).split(40):
            batch, expected = batch_of(detector, x[index], labels[index], index), 0
            for calculator, logits, own in zip(calculators, batch.logits, moved, strict=True):
                targets = labels.masked_fill(own, K)[index]
                calculator.update(logits.detach(), targets, index.tolist())
                expected += F.cross_entropy(logits, targets)
            torch.testing.assert_close(loss := detector.loss(batch), expected)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        sweep = end_epoch(detector, x, labels, errors=[0.5] * epoch)
        top_ks.append(detector(x).detach().softmax(1))

    above = []
    for calculator, own in zip(calculators, moved.numpy(), strict=True):
        areas = np.array([calculator.sums[row] / calculator.counts[row] for row in range(len(x))])
        above.append(np.where(own, -np.inf, areas - np.percentile(areas[own], 90)))
    above, found = torch.as_tensor(np.maximum(*above)).float(), detector.detect(sweep)
    assert 20 < found.flagged.sum() < 100
    assert found.flagged.equal(above < 0)
    torch.testing.assert_close(found.score, (-above).sigmoid())
    mean = torch.stack(top_ks).mean(0)
    torch.testing.assert_close(found.probabilities, mean.gather(1, found.classes))


def test_the_extra_class_is_hidden_even_where_it_wins():
    x = blobs()[0]
    detector = AUM(mlp, K)
    before = detector(x)
    for network in detector.networks:
        network[-1].bias.data[K] = 100
    assert before.shape == (len(x), K)
    assert detector(x).equal(before)
