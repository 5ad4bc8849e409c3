import itertools

import lightning as L
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, RecordingError
from tests.capture.test_recording import OwnGenerator
from tests.capture.test_setups import Stream, refusal, sorting
from tests.runs import K, Model, N, dataset, loader, model_with, rows, seed, traces, trainer


class ByHand(L.Callback):
    def __init__(self):
        self.predictions = []

    def on_train_epoch_end(self, trainer, module):
        first, _, _, last = module.net
        with torch.no_grad():
            self.predictions.append(last(first(rows()[0]).relu()).argmax(1))


def check(model=Model, data=loader, sweep=True, **options):
    def fit(*callbacks):
        seed()
        module = model()
        trainer(*callbacks, **options).fit(module, data())
        return traces(module)

    crt, by_hand = CRTCallback(sweep=sweep), ByHand()
    assert fit(crt) == fit(by_hand)
    return crt, torch.stack(by_hand.predictions)


def mixing_step(self, batch):
    x, y = batch
    other = torch.randperm(len(x))
    logits = self.net(0.6 * x + 0.4 * x[other])
    return 0.6 * F.cross_entropy(logits, y) + 0.4 * F.cross_entropy(logits, y[other])


def mixing_collate(samples):
    x, y = D.default_collate(samples)
    soft = F.one_hot(y, K).float()
    return 0.6 * x + 0.4 * x.flip(0), 0.6 * soft + 0.4 * soft.flip(0)


class MixesOnDevice(Model):
    def on_after_batch_transfer(self, batch, dataloader_idx):
        return mixing_collate(list(zip(*batch, strict=True))) if self.trainer.training else batch


class WithoutForward(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.loss = Model().net, nn.CrossEntropyLoss()

    def training_step(self, batch, batch_idx):
        return self.loss(self.net(batch[0]), batch[1])

    configure_optimizers = Model.configure_optimizers


class Keywords(Model):
    def forward(self, pixels, labels=None):
        return {"logits": self.net(pixels)}

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch["pixels"])["logits"], batch["labels"])


class Probabilities(Model):
    def forward(self, x):
        return self.net(x).softmax(1)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Model, loader),
        (Model, lambda: loader(num_workers=1, persistent_workers=True)),
        (model_with(mixing_step), loader),
        (Model, lambda: loader(collate_fn=mixing_collate)),
        (Model, lambda: loader(collate_fn=sorting)),
        (MixesOnDevice, loader),
        (WithoutForward, loader),
        (Probabilities, loader),
        (Keywords, lambda: loader([{"pixels": x, "labels": y, "name": ""} for x, y in dataset()])),
    ],
)
def test_sweep_predicts_with_the_model_at_each_epochs_end(model, data):
    crt, expected = check(model, data)
    assert crt.predictions.equal(expected)
    assert crt.report().labels.equal(rows()[1])


def test_a_collate_function_that_prepares_inputs_is_kept():
    x, y = rows()

    def restore(samples):
        inputs, labels = D.default_collate(samples)
        return -inputs, labels

    crt, expected = check(data=lambda: loader(D.TensorDataset(-x, y), collate_fn=restore))
    assert crt.predictions.equal(expected)


def sometimes(mix):
    """Mixes about one batch in five, but none of the first three."""
    count = itertools.count()
    return lambda samples: (
        mix(samples) if next(count) > 2 and torch.rand(()) < 0.2 else D.default_collate(samples)
    )


def two_labels(samples):
    x, y = D.default_collate(samples)
    other, share = torch.randperm(len(x)), float(torch.rand(()))
    return share * x + (1 - share) * x[other], y, y[other], share


def soft_labels(samples):
    x, y, other, share = two_labels(samples)
    return x, share * F.one_hot(y, K) + (1 - share) * F.one_hot(other, K)


@pytest.mark.parametrize("mix", [two_labels, soft_labels])
def test_a_collate_function_that_mixes_only_some_batches(mix):
    crt, module = CRTCallback(sweep=True), Model()
    by_hand = ByHand()
    seed()
    trainer(crt, by_hand).fit(module, loader(collate_fn=sometimes(mix)))
    assert crt.predictions.equal(torch.stack(by_hand.predictions))
    assert crt.report().labels.equal(rows()[1])


@pytest.mark.parametrize("mix", [two_labels, soft_labels])
def test_a_collate_function_that_prepares_and_mixes(mix):
    x, y = rows()

    def collate(samples):
        return mix([(-inputs, label) for inputs, label in samples])

    crt, expected = check(data=lambda: loader(D.TensorDataset(-x, y), collate_fn=collate))
    assert crt.predictions.equal(expected)
    assert crt.report().labels.equal(y)


def test_a_collate_function_that_pads_is_kept():
    x, y = rows()
    ragged = [(F.pad(x[row], (0, row % 3)), y[row]) for row in range(N)]

    def pad(samples):
        inputs, labels = zip(*samples, strict=True)
        return nn.utils.rnn.pad_sequence(inputs, batch_first=True), torch.stack(labels)

    model = model_with(
        lambda m, b: F.cross_entropy(m(b[0]), b[1]), forward=lambda m, x: m.net(x[:, :5])
    )
    crt, expected = check(model, lambda: loader(ragged, collate_fn=pad))
    assert crt.predictions.equal(expected)


def as_fields(samples):
    return dict(zip(("pixels", "labels"), D.default_collate(samples), strict=True))


class LossAndLogits(Keywords):
    def forward(self, pixels, labels):
        logits = self.net(pixels)
        return F.cross_entropy(logits, labels), logits

    def training_step(self, batch, batch_idx):
        return self(**batch)[0]


@pytest.mark.parametrize("model", [Keywords, LossAndLogits])
def test_a_collate_function_that_only_names_the_fields_is_kept(model):
    crt, expected = check(model, lambda: loader(collate_fn=as_fields))
    assert crt.predictions.equal(expected)


@pytest.mark.parametrize(
    "encode",
    [lambda y: F.one_hot(y, K).float(), lambda y: 0.7 * F.one_hot(y, K) + 0.1],
    ids=["one-hot", "smoothed"],
)
def test_one_hot_labels(encode):
    x, y = rows()
    crt, expected = check(data=lambda: loader(D.TensorDataset(x, encode(y))))
    assert crt.predictions.equal(expected)
    assert crt.report().labels.equal(y)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_one_output_may_be_a_logit_or_a_probability(sigmoid):
    class Binary(Model):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(5, 1)
            nn.init.zeros_(self.net.weight)
            nn.init.constant_(self.net.bias, 0.5)  # the first logits look like probabilities

        def forward(self, x):
            return (self.net(x).sigmoid() if sigmoid else self.net(x)).squeeze(1)

        def training_step(self, batch, batch_idx):
            return F.binary_cross_entropy(self.net(batch[0]).sigmoid()[:, 0], batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    x = rows()[0]
    crt, module = CRTCallback(sweep=True), Binary()
    data = D.TensorDataset(x, (x[:, 1] > 0).float())
    trainer(crt, max_epochs=5).fit(module, loader(data, shuffle=False))
    expected = (module.net(x)[:, 0] > 0).long()
    assert 0 < expected.sum() < N
    assert crt.predictions[-1].equal(expected)


def test_frozen_dropout_and_own_generators_are_left_alone():
    class Frozen(Model):
        def on_train_start(self):
            self.net[2].eval()

    crt, _ = check(Frozen, lambda: loader(OwnGenerator()), precision="bf16-mixed")
    assert len(crt.epochs) == 3


def test_rows_that_were_never_trained_on_are_not_swept():
    crt, expected = check(data=lambda: loader(sampler=D.SubsetRandomSampler(range(5, N))))
    assert crt.report().seen.tolist() == [False] * 5 + [True] * (N - 5)
    assert crt.predictions[:, 5:].equal(expected[:, 5:])


def test_a_function_says_how_to_predict():
    def step(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1] - 1)

    def data():
        x, y = rows(classes=2)
        return loader(D.TensorDataset(x, y + 1))

    assert "sweep=lambda" in refusal(model_with(step), data(), sweep=True)
    crt, expected = check(model_with(step), data, lambda m, b: (m.net(b[0]), b[1] - 1))
    assert crt.predictions.equal(expected)
    assert crt.report().labels.equal(rows(classes=2)[1])


def test_refusals():
    class Embeds(Model):
        def forward(self, x):
            return self.net[0](x)

    class Decides(Model):
        def forward(self, x):
            return self.net(x).argmax(1)

    assert "sweep=lambda" in refusal(Embeds, sweep=True)
    assert "int64, not logits" in refusal(Decides, sweep=True)
    from_one = model_with(lambda m, b: F.cross_entropy(m.net(b[0]), b[1] - 1))
    data = loader(D.TensorDataset(rows()[0], torch.full((N,), K)))
    assert "sweep=True" not in refusal(from_one, data, sweep=True)
    assert "IterableDataset" in refusal(Model, D.DataLoader(Stream(), batch_size=8), sweep=True)
    prepared = loader(shuffle=False, collate_fn=lambda s: sorting([(x + 1, y) for x, y in s]))
    assert "reorders" in refusal(Model, prepared, sweep=True)
    x = rows()[0]
    multi = model_with(lambda m, b: F.binary_cross_entropy_with_logits(m.net(b[0]), b[1]))
    hot = loader(D.TensorDataset(x, (x[:, :K] > 0).float()))
    assert "multi-label" in refusal(multi, hot, sweep=True)


def test_a_sweep_that_fails_later_does_not_stop_training():
    def predict(module, batch):
        if module.current_epoch:
            raise MemoryError("out of memory")
        return module(batch[0]), batch[1]

    crt, module = CRTCallback(sweep=predict), Model()
    with pytest.warns(UserWarning, match="out of memory"):
        trainer(crt).fit(module, loader())
    assert len(module.said) == 3
    assert module.training
    with pytest.raises(RecordingError, match="out of memory"):
        crt.report()
