import lightning as L
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from lightning_symnoise import CRTCallback, RecordingError
from tests.capture.test_recording import OwnGenerator
from tests.capture.test_routes import Stream, refusal, sorting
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

    assert "sweep=lambda" in refusal(Embeds, sweep=True)
    assert "IterableDataset" in refusal(Model, D.DataLoader(Stream(), batch_size=8), sweep=True)
    prepared = loader(shuffle=False, collate_fn=lambda s: sorting([(x + 1, y) for x, y in s]))
    assert "reorders" in refusal(Model, prepared, sweep=True)
    x = rows()[0]
    multi = model_with(lambda m, b: F.binary_cross_entropy_with_logits(m.net(b[0]), b[1]))
    hot = loader(D.TensorDataset(x, (x[:, :K] > 0).float()))
    assert "Multi-label" in refusal(multi, hot, sweep=True)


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
