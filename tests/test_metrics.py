import math
import sys
from datetime import timedelta

import pytest
import torch
from torchmetrics import MetricCollection

from lightning_symnoise.metrics import (
    CRTVote,
    DetectionF1,
    DetectionPrecision,
    DetectionRecall,
    RectificationError,
    ZeroLossFraction,
)

ROWS, CLASSES, EPOCHS, TOLERANCE = 61, 5, 6, 0.7


class Run:
    """Made-up predictions with blank labels, unknown true labels and an unused class."""

    def __init__(self, seed):
        generator = torch.Generator().manual_seed(seed)
        self.true, others = torch.randint(CLASSES - 1, (2, ROWS), generator=generator)
        chance = torch.rand(4, ROWS, generator=generator)
        self.logits = torch.randn(EPOCHS, ROWS, CLASSES, generator=generator)
        self.logits += torch.nn.functional.one_hot(self.true, CLASSES)
        self.labels = self.true.where(chance[0] > 0.4, others).masked_fill(chance[1] < 0.1, -100)
        self.true[chance[2] < 0.1] = -1
        self.flagged = chance[3] < 0.4
        # Each epoch misses some rows, and row 0 is never seen.
        self.visits = [1 + torch.randperm(ROWS - 1, generator=generator)[:50] for _ in self.logits]

    def feed(self, metrics, share):
        """``share`` picks the batches that this process gets out of some rows."""
        for rows in share(torch.arange(ROWS)):
            for name in ("z", "z by loss"):
                metrics[name].update(self.logits[0, rows], self.labels[rows])
            metrics["error"].update(self.labels[rows], self.true[rows])
            for name in ("precision", "recall", "f1"):
                metrics[name].update(self.flagged[rows], self.labels[rows], self.true[rows])
        for epoch, visits in enumerate(self.visits):
            # The first visit comes twice, as a distributed sampler's padding does.
            for rows in share(torch.cat([visits, visits[:1]])):
                for name in ("vote", "vote by loss"):
                    metrics[name].update(self.logits[epoch, rows], self.labels[rows], rows, epoch)

    def naive_z(self, epoch, rows, tolerance):
        fitted = [[] for _ in range(CLASSES)]
        for row in rows:
            logits, label = self.logits[epoch, row].tolist(), int(self.labels[row])
            if label >= 0:
                loss = math.log(sum(map(math.exp, logits))) - logits[label]
                right = logits[label] == max(logits)
                fitted[label].append(right if tolerance is None else loss <= tolerance)
        return [sum(one) / max(len(one), 1) for one in fitted]

    def naive_vote(self, tolerance):
        scores = [[0.0] * CLASSES for _ in range(ROWS)]
        for epoch, visits in enumerate(self.visits):
            z = self.naive_z(epoch, visits, tolerance)
            for row in visits[self.labels[visits] >= 0]:
                voted = int(self.logits[epoch, row].argmax())
                scores[row][voted] += z[voted]
        return [one.index(max(one)) if max(one) else -1 for one in scores]

    def check(self, results):
        from sklearn import metrics

        known = (self.labels >= 0) & (self.true >= 0)
        wrong, flagged = (self.labels != self.true)[known], self.flagged[known]
        expected = {
            "z": self.naive_z(0, range(ROWS), None),
            "z by loss": self.naive_z(0, range(ROWS), TOLERANCE),
            "vote": self.naive_vote(None),
            "vote by loss": self.naive_vote(TOLERANCE),
            "error": metrics.zero_one_loss(self.true[known], self.labels[known]),
            "precision": metrics.precision_score(wrong, flagged),
            "recall": metrics.recall_score(wrong, flagged),
            "f1": metrics.f1_score(wrong, flagged),
        }
        assert results.keys() == expected.keys()
        for name, value in expected.items():
            assert results[name].tolist() == pytest.approx(value), name


def all_metrics():
    return {
        "z": ZeroLossFraction(CLASSES),
        "z by loss": ZeroLossFraction(CLASSES, tolerance=TOLERANCE),
        "vote": CRTVote(ROWS, CLASSES, EPOCHS + 2),
        "vote by loss": CRTVote(ROWS, CLASSES, EPOCHS, tolerance=TOLERANCE),
        "error": RectificationError(),
        "precision": DetectionPrecision(),
        "recall": DetectionRecall(),
        "f1": DetectionF1(),
    }


def computed(metrics):
    return {name: metric.compute() for name, metric in metrics.items()}


@pytest.mark.parametrize("seed", range(4))
def test_each_metric_equals_its_reference_after_a_reset(seed):
    metrics = all_metrics()
    Run(seed + 100).feed(metrics, lambda rows: [rows])
    for metric in metrics.values():
        metric.reset()
    Run(seed).feed(metrics, lambda rows: rows.split(10))
    Run(seed).check(computed(metrics))


def _one_of_two_processes(rank, folder):
    torch.distributed.init_process_group(
        "gloo", (folder / "meet").as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    shared, alone = all_metrics(), all_metrics()
    Run(0).feed(shared, lambda rows: rows.split(10)[rank::2])
    # A compute half way must not leave the idle process with an answer to repeat.
    Run(0).feed(alone, lambda rows: rows.split(10)[:2] if rank == 0 else [])
    computed(alone)
    Run(0).feed(alone, lambda rows: rows.split(10)[2:] if rank == 0 else [])
    torch.save([computed(shared), computed(alone)], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_agree_even_when_one_has_no_batch(tmp_path, monkeypatch):
    # Forking, where it is safe, saves each process seconds of imports.
    loopback, method = ("lo", "fork") if sys.platform == "linux" else ("lo0", "spawn")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    torch.multiprocessing.start_processes(
        _one_of_two_processes, (tmp_path,), nprocs=2, start_method=method
    )
    for rank in range(2):
        for results in torch.load(tmp_path / f"{rank}.pt"):
            Run(0).check(results)


def test_calling_a_collection_scores_the_batch_and_keeps_the_total():
    metrics = MetricCollection([DetectionPrecision(), DetectionRecall(), DetectionF1()])
    labels, true = torch.tensor([0, 1]), torch.tensor([1, 0])
    metrics(torch.tensor([True, True]), labels, true)
    assert set(map(float, metrics(torch.tensor([False, False]), labels, true).values())) == {0}
    assert {name: float(value) for name, value in metrics.compute().items()} == pytest.approx(
        {"DetectionPrecision": 1, "DetectionRecall": 0.5, "DetectionF1": 2 / 3}
    )


def test_calling_the_vote_keeps_earlier_epochs():
    vote, labels, index = CRTVote(3, 2, 3), torch.tensor([0, 1, 1]), torch.arange(3)
    for epoch, preds in enumerate([[0, 1, 0], [0, 1, 0], [0, 1, 1]]):
        vote(torch.tensor(preds), labels, index, epoch)
    assert vote.compute().tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_one_logit_is_a_binary_model(shape):
    logits, labels = torch.tensor([-3.0, 0.2, 0.2, 3.0]).reshape(shape), torch.tensor([0, 0, 1, 1])
    assert ZeroLossFraction(2)(logits, labels).tolist() == [0.5, 1]
    assert ZeroLossFraction(2, tolerance=0.1)(logits, labels).tolist() == [0.5, 0.5]


def test_logits_that_are_not_numbers_cast_no_vote():
    logits, labels = torch.tensor([[1.0, 0.0], [torch.nan, 0.0]]), torch.tensor([0, 0])
    assert ZeroLossFraction(2)(logits, labels).tolist() == [0.5, 0]
    assert CRTVote(2, 2, 1)(logits, labels, torch.arange(2), 0).tolist() == [0, -1]


TWO = torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ZeroLossFraction(1), ValueError, "at least 2"),
        (lambda: ZeroLossFraction(2, tolerance=-1), ValueError, "`tolerance`"),
        (lambda: ZeroLossFraction(2)(TWO, TWO + 1), ValueError, "holds 2, but num_classes is 2"),
        (lambda: ZeroLossFraction(3)(torch.zeros(2, 4), TWO), ValueError, r"shape \[2, 3\]"),
        (lambda: ZeroLossFraction(2, tolerance=0)(TWO, TWO), TypeError, "must be logits"),
        (lambda: CRTVote(2, 2, 1)(TWO, TWO, TWO, 1), ValueError, "num_epochs is 1"),
        (lambda: CRTVote(2, 2, 1)(TWO, TWO, TWO + 1, 0), ValueError, "num_samples is 2"),
        (lambda: CRTVote(2, 2, 1)(TWO, TWO, TWO - 1, 0), ValueError, "negative"),
        (lambda: RectificationError()(TWO[:, None], TWO), ValueError, "one shape"),
        (lambda: RectificationError()(TWO.float(), TWO), TypeError, "floats"),
        (lambda: DetectionF1()(TWO, TWO, TWO), TypeError, "booleans"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
