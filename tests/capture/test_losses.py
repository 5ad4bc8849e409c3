"""Losses of many forms give the network's own predictions and the batch's labels, unchanged."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, RecordingError
from tests.capture.test_setups import LOGITS, focal, recorded, refusal, two_heads, with_loss
from tests.capture.test_sweep import ByHand
from tests.runs import K, Model, N, loader, model_with, rows, seed, traces, trainer

X, Y = rows()


def hot(y, smoothing=0.0):
    return F.one_hot(y, K).float() * (1 - smoothing) + smoothing / K


def soft_entropy(z, target):
    return (-target * z.log_softmax(1)).sum(1).mean()


def asymmetric(z, y):
    logs, target = z.log_softmax(1), hot(y)
    weight = (1 - logs.exp() * target - (1 - logs.exp()) * (1 - target)) ** (4 * (1 - target))
    return -(hot(y, 0.1) * logs * weight).sum(1).mean()


def sigmoid_focal(z, y):
    p, target = z.sigmoid(), hot(y)
    right = p * target + (1 - p) * (1 - target)
    return -((1 - right) ** 2 * right.log()).mean()


def hinge(z, y):
    return (z - z[torch.arange(len(y)), y][:, None] + 1).relu().mean()


LOSSES = {
    "focal": focal,
    "focal with a detached weight": lambda z, y: soft_entropy(
        z, hot(y) * (1 - z.detach().softmax(1)) ** 2
    ),
    "sigmoid focal": sigmoid_focal,
    "asymmetric": asymmetric,
    "log-sum-exp": lambda z, y: (z.logsumexp(1) - z.gather(1, y[:, None])[:, 0]).mean(),
    "one-hot": lambda z, y: F.cross_entropy(z, hot(y)),
    "smoothed": lambda z, y: soft_entropy(z, hot(y, 0.2)),
    "Kullback-Leibler": lambda z, y: F.kl_div(z.log_softmax(1), hot(y, 0.1), reduction="batchmean"),
    "one-hot BCE": lambda z, y: F.binary_cross_entropy_with_logits(z, hot(y, 0.1)),
    "BCE for each class": lambda z, y: sum(
        F.binary_cross_entropy_with_logits(z[:, k], (y == k).float()) for k in range(K)
    ),
    "hinge": hinge,
    "multi-margin": F.multi_margin_loss,
    "mean squared error": lambda z, y: F.mse_loss(z, hot(y)),
    "distillation": lambda z, y: focal(z, y) + soft_entropy(z / 4, torch.randn(z.shape).softmax(1)),
    "a head for made-up labels": two_heads,
    "an auxiliary head": lambda z, y: F.cross_entropy(z, y) + 0.4 * F.cross_entropy(z / 2, y),
    "two views": lambda z, y: F.cross_entropy(torch.cat([z, 2 * z]), y.repeat(2)),
    "a constant margin": lambda z, y: F.cross_entropy(2 * (z - 0.5 * hot(y)), y),
    "a margin that warms up": lambda z, y: F.cross_entropy(torch.where(hot(y) > 0, z - 0, z), y),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name):
    def run(*callbacks):
        seed()
        trainer(*callbacks).fit(module := with_loss(LOSSES[name])(), loader())
        return module, traces(module)

    module, watched = run(crt := CRTCallback(save_report=False))
    assert watched == run()[1]
    assert crt.predictions.equal(module.expected())
    assert crt.report().labels.equal(Y)


BINARY = {
    "by hand": lambda z, y: -(y * z.sigmoid().log() + (1 - y) * (1 - z.sigmoid()).log()).mean(),
    "smoothed": lambda z, y: F.binary_cross_entropy_with_logits(z, 0.9 * y + 0.05),
    "where": lambda z, y: -torch.where(y > 0, z.sigmoid(), 1 - z.sigmoid()).log().mean(),
}


@pytest.mark.parametrize("name", BINARY)
def test_one_logit(name):
    model = with_loss(lambda z, y: BINARY[name](z[:, 0], y), outputs=1)
    crt, module = recorded(model, loader(D.TensorDataset(X, (Y > 0).float())))
    assert crt.predictions.equal(module.expected())
    assert crt.report().labels.equal((Y > 0).long())


@pytest.mark.parametrize("loss", [soft_entropy, F.binary_cross_entropy_with_logits])
def test_one_hot_labels_in_the_dataset(loss):
    targets, labels = hot(Y), Y.clone()
    if loss is not F.binary_cross_entropy_with_logits:  # there, such a row has no tags
        targets[5], labels[5] = 0, -1
    crt, module = recorded(with_loss(loss), loader(D.TensorDataset(X, targets)))
    assert crt.predictions.equal(module.expected())
    assert crt.report().labels.equal(labels)


def triplet(z, y):
    return (torch.cdist(z, z) * (2.0 * (y[:, None] == y) - 1)).mean()


def test_an_output_that_is_no_classifier_is_refused():
    assert "No term of the loss" in refusal(with_loss(triplet))


def test_a_hand_written_multi_label_loss_is_no_single_label():
    data = loader(D.TensorDataset(X, (X[:, 1 : K + 1] > -0.5).float()))
    assert "multi-label" in refusal(with_loss(BINARY["by hand"]), data, task="multiclass")


def two_terms(loss):
    return lambda z, y, other, share: share * loss(z, y) + (1 - share) * loss(z, other)


def blended(loss, smoothing=0.0):
    return lambda z, y, other, share: loss(
        z, share * hot(y, smoothing) + (1 - share) * hot(other, smoothing)
    )


MIXED = {
    "two terms": two_terms(F.cross_entropy),
    "two focal terms": two_terms(focal),
    "soft": blended(F.cross_entropy),
    "soft and smoothed": blended(soft_entropy, 0.1),
    "soft BCE": blended(F.binary_cross_entropy_with_logits),
}


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize(
    ("start", "before"), [(0, None), (2, "plain"), (7, "plain"), (7, "unmixed"), (1, "swapped")]
)
def test_mixup_is_swept_from_the_epoch_that_it_starts_in(name, start, before):
    def step(self, batch):
        (x, y), mixes = batch, self.global_step >= start
        if not mixes and before == "plain":
            return F.cross_entropy(self.logits(x), y)
        order = torch.arange(len(x)).roll(int(mixes or before == "swapped"))
        share = 0.7 if mixes else float(before == "unmixed")
        return MIXED[name](self.logits(share * x + (1 - share) * x[order]), y, y[order], share)

    seed()
    crt, by_hand, module = CRTCallback(save_report=False), ByHand(), model_with(step)()
    trainer(crt, by_hand).fit(module, loader())
    unmixed = start // 5
    assert crt.predictions[:unmixed].equal(module.expected()[:unmixed])
    assert crt.predictions[unmixed:].equal(torch.stack(by_hand.predictions[unmixed:]))
    assert crt.report().labels.equal(Y)


class Normalising(Model):
    """Its steps, and not its forward, bring the inputs to their scale."""

    def training_step(self, batch, batch_idx):
        x, y = (batch[0] - 100) / 50, batch[1]
        return MIXED["two terms"](self(0.7 * x + 0.3 * x.roll(1, 0)), y, y.roll(1), 0.7)


class Validating(Normalising):
    def __init__(self):
        super().__init__()
        self.losses, self.steps = [], 0

    def validation_step(self, batch, batch_idx):
        self.steps += 1
        self.log("rows", len(batch[0]))
        self.losses.append(F.cross_entropy(self((batch[0] - 100) / 50), batch[1]))


@pytest.mark.parametrize("sweep", [False, True])
def test_a_sweep_prepares_inputs_as_validation_does_or_is_refused(sweep):
    data = loader(D.TensorDataset(50 * X + 100, Y))
    message = refusal(Normalising, data, sweep=sweep)
    assert "normalises" in message and "sweep=lambda" in message
    crt, by_hand, module = CRTCallback(sweep=sweep), ByHand(), Validating()
    (run := trainer(crt, by_hand)).fit(module, data)
    assert crt.predictions.equal(torch.stack(by_hand.predictions))
    assert not module.losses and not module.steps and "rows" not in run.callback_metrics


class Margin(nn.Module):
    def __init__(self, centres=1):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(K * centres, 32))

    def cosines(self, features):
        cosines = F.linear(F.normalize(features), F.normalize(self.weight))
        return cosines.view(len(features), K, -1).amax(2)

    def forward(self, features, labels):
        cosines = self.cosines(features)
        lowered = (cosines.clamp(-0.999, 0.999).acos() + 1).cos()
        return 16 * (hot(labels) * lowered + (1 - hot(labels)) * cosines)


class ArcFace(Model):
    centres, frozen = 1, False

    def __init__(self):
        super().__init__()
        self.net, self.head = nn.Linear(5, 32).requires_grad_(not self.frozen), Margin(self.centres)

    def training_step(self, batch, batch_idx):
        self.note(batch[0], self.head.cosines(self.net(batch[0])))
        return F.cross_entropy(self.head(self.net(batch[0]), batch[1]), batch[1])

    def validation_step(self, batch, batch_idx):
        F.cross_entropy(self.head(self.net(batch[0]), batch[1]), batch[1])


def returning_cosines(self, batch, batch_idx):
    loss = ArcFace.training_step(self, batch, batch_idx)
    return {"loss": loss, "symnoise": {"logits": self.head.cosines(self.net(batch[0]))}}


def without_loss(self, batch, batch_idx):
    self.head(self.net(batch[0]), batch[1])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"centres": 3},
        {"frozen": True},
        {"training_step": returning_cosines},
        {"validation_step": without_loss},
    ],
)
def test_a_margin_is_left_out_in_training_and_validation(changes):
    seed()
    crt, module = CRTCallback(save_report=False), type("Custom", (ArcFace,), changes)()
    trainer(crt, check_val_every_n_epoch=3).fit(module, loader(), loader(shuffle=False))
    assert crt.predictions.equal(module.expected())
    plain = module.head.cosines(module.net(X)).argmax(1)
    assert plain.equal(crt._run.held_out["val", 0].top_k.classes[:, 0].long())
    assert not plain.equal(module.head(module.net(X), Y).argmax(1))


def test_a_margin_is_found_without_training():
    seed()
    crt, module = CRTCallback(), ArcFace()
    trainer(crt).validate(module, loader(shuffle=False), verbose=False)
    plain = module.head.cosines(module.net(X)).argmax(1)
    assert plain.equal(crt._run.held_out["val", 0].top_k.classes[:, 0].long())


def test_a_margin_that_is_out_of_sight_is_refused():
    class Compiled(ArcFace):
        def __init__(self):
            super().__init__()
            self.head.compile(backend="aot_eager")

    class Attending(ArcFace):
        def __init__(self):
            super().__init__()
            self.unused = nn.MultiheadAttention(2, 1)

    seed()
    assert LOGITS in refusal(Compiled, loader(batch_size=N))
    trainer(crt := CRTCallback()).fit(Attending(), loader(), loader(shuffle=False))
    with pytest.raises(RecordingError, match="margin"):
        crt.report(split="val")
