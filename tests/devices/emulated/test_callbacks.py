"""Results are the CPU's, and no step after the first waits for the device."""

from functools import cache, partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from lightning_symnoise import CRTCallback, PersistenceCallback, functional
from tests.capture.test_losses import LOSSES, MIXED, Margin
from tests.devices import fake_device as fake
from tests.devices.fake_device import DEVICE
from tests.devices.harness import Waits, assert_alike, both_rules, fit
from tests.ensemble.made import weights
from tests.runs import K, Model, loader, seed


class Plain(Model):
    def __init__(self, step=None):
        seed()
        super().__init__()
        self.step = step or (lambda net, x, y: F.cross_entropy(net(x), y))

    def training_step(self, batch, batch_idx):
        return self.step(self.net, *batch)

    def validation_step(self, batch, batch_idx):
        F.cross_entropy(self(batch[0]), batch[1])


class ArcFace(Plain):
    def __init__(self):
        super().__init__()
        self.net, self.head = nn.Linear(5, 32), Margin()

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.head(self.net(batch[0]), batch[1]), batch[1])

    validation_step = training_step


def using(loss):
    return partial(Plain, lambda net, x, y: loss(net(x), y))


def mixing(loss):
    return partial(Plain, lambda net, x, y: loss(net(0.7 * x + 0.3 * x.flip(0)), y, y.flip(0), 0.7))


MODULES = {
    "plain": Plain,
    **{name: using(LOSSES[name]) for name in ("focal", "one-hot", "smoothed", "two views")},
    "margin": ArcFace,
    "mixup": mixing(MIXED["two terms"]),
    "soft mixup": mixing(MIXED["soft"]),
}


@cache
def recorded(name, device, epochs):
    crt, waits, module = CRTCallback(save_report=False), Waits(), MODULES[name]()
    data = loader(batch_size=13)
    held = loader(batch_size=13, shuffle=False) if name in ("plain", "margin") else None
    fit(device, module, waits, crt, data=data, held=held, epochs=epochs)
    return crt, waits


def tensors(state):
    return [one for one in tree_leaves(state) if torch.is_tensor(one)]


@both_rules
@pytest.mark.usefixtures("_one_stream")
def test_the_reports():
    crt, waits = recorded.__wrapped__("plain", DEVICE, 2)
    for split in ("train", "val"):
        assert_alike(crt.report(split=split), recorded("plain", None, 2)[0].report(split=split))
    assert fake.ops and waits.steps == 6 and not waits.found


@pytest.mark.parametrize("name", [name for name in MODULES if name != "plain"])
@pytest.mark.usefixtures("_one_stream")
def test_what_is_recorded_of_other_losses(name, monkeypatch):
    monkeypatch.setattr(CRTCallback, "_log_curves", lambda *_, **__: None)  # slow, and on the CPU
    (crt, waits), (expected, _) = recorded(name, DEVICE, 1), recorded(name, None, 1)
    assert (crt.predictions >= 0).any() and crt.predictions.equal(expected.predictions)
    torch.testing.assert_close(
        tensors(crt.state_dict()), tensors(expected.state_dict()), equal_nan=True
    )
    assert fake.ops and waits.steps and not waits.found


def test_a_wait_is_noticed():
    class Waiting(Plain):
        def on_train_batch_end(self, outputs, batch, batch_idx):
            functional.zero_loss_fractions(batch[1] > 0, batch[1], K)

    fit(DEVICE, Waiting(), waits := Waits())
    assert {name for name, _ in waits.found} == {"bincount"}


def test_a_sweep_leaves_the_devices_random_stream_alone():
    class Noisy(Plain):
        def forward(self, x):
            return self.net(x + torch.randn_like(x))

    def trained(*callbacks):
        module = Noisy(lambda net, x, y: F.cross_entropy(module(x), y))
        fit(DEVICE, module, *callbacks, data=loader(batch_size=20))
        return weights(module)

    assert trained(CRTCallback(sweep=True, save_report=False)).equal(trained())


def test_persistence():
    def curves(device, *callbacks):
        module = Plain()
        first = nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 4, 2), nn.Flatten()
        module.net = nn.Sequential(*first, nn.Linear(16, 24), nn.Linear(24, K))
        logged = fit(device, module, *callbacks, PersistenceCallback(bias=True)).callback_metrics
        return {key: float(value) for key, value in logged.items()}

    found = curves(DEVICE, waits := Waits())
    assert len(found) == 4 and found == pytest.approx(curves(None), abs=1e-5)
    assert waits.steps and not waits.found
