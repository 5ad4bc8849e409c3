"""Under CUDA's rules and MPS's, results are the CPU's and no later step waits for the device.

test_devices.py runs this file. By itself: pytest tests/devices/emulated.py
"""

from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import (
    CRTCallback,
    HSTEnsemble,
    NoiseReport,
    PersistenceCallback,
    audit,
    detectors,
    functional,
    metrics,
)
from lightning_symnoise._audit.cross_fitted import CrossFitted
from lightning_symnoise._embedding import embed_images
from lightning_symnoise.cli import main
from lightning_symnoise.models import CNN
from tests.capture.test_losses import LOSSES, MIXED, Margin
from tests.data.tiny_models import image_model, text_model
from tests.devices import fake_device as fake
from tests.devices.fake_device import DEVICE
from tests.ensemble.made import blobs, mlp, quick, weights
from tests.runs import K, Model, loader, rows, seed, trainer

X, LABELS, TRUTH = blobs(90)


@pytest.fixture(autouse=True, params=["CUDA", "MPS"])
def rules(request, monkeypatch):
    monkeypatch.setattr(fake.rules, "mps", request.param == "MPS")
    if request.param == "CUDA":
        monkeypatch.setattr("lightning_symnoise._maths.devices._COPY_AT_ONCE", {"fake"})
    else:
        blocking = "lightning.fabric.utilities.apply_func._BLOCKING_DEVICE_TYPES"
        monkeypatch.setattr(blocking, ("cpu", "fake"))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    # Steps are otherwise reduced only at the end of so short an epoch.
    monkeypatch.setattr("lightning_symnoise._capture.buffer._STEPS_AT_ONCE", 1)
    fake.ops.clear()
    return request.param


@pytest.fixture
def _one_stream(monkeypatch):
    """The device then draws the numbers that the CPU would."""
    monkeypatch.setattr(fake.rules, "own_stream", False)


class Waits(Callback):
    """From the start of one step to that of the next, so the order of callbacks does not matter."""

    def __init__(self):
        self.found, self.steps, self._counts = Counter(), 0, False

    def on_train_batch_start(self, trainer, module, batch, number, *_):
        if number and self._counts:
            self.found += fake.waits
            self.steps += 1
        fake.waits.clear()
        self._counts = not self.exempt(trainer, number)

    on_validation_batch_start = on_train_batch_start

    def exempt(self, trainer, number):
        return number == 0 and trainer.current_epoch == 0


def fit(device, module, *callbacks, data=None, held=None, epochs=2, **options):
    seed()
    where = fake.on_device() | {"accelerator": "auto"} if device else {}
    run = trainer(*callbacks, max_epochs=epochs, num_sanity_val_steps=0, **where, **options)
    run.fit(module, data or loader(), held)
    return run


def assert_alike(report, expected):
    assert report.labels.equal(expected.labels) and report.flagged.equal(expected.flagged)
    assert report.suggested.equal(expected.suggested)
    torch.testing.assert_close(report.score, expected.score, atol=2e-3, rtol=0)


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
def recorded(name, device):
    crt, waits, module = CRTCallback(save_report=False), Waits(), MODULES[name]()
    fit(device, module, waits, crt, held=loader(shuffle=False))
    return crt, waits


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.usefixtures("_one_stream")
def test_the_callback(name):
    (crt, waits), (expected, _) = recorded.__wrapped__(name, DEVICE), recorded(name, None)
    assert crt.predictions.equal(expected.predictions)
    for split in ("train", "val"):
        assert_alike(crt.report(split=split), expected.report(split=split))
    assert fake.ops and waits.steps == 14 and not waits.found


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
        fit(DEVICE, module, *callbacks)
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


def pictures(outputs):
    return CNN(outputs, channels=[4])


POOLS = {
    "seeds": lambda: [detectors.Detector(mlp, K, seed=n, optimizer=quick) for n in (0, 1)],
    "methods": lambda: [
        getattr(detectors, name)(mlp, K, seed=0, optimizer=quick)
        for name in ("NLS", "AUM", "ConfidentLearning", "CoTeaching", "DivideMix", "FeatureDelora")
    ],
    "pictures": lambda: [detectors.PLSLSA(pictures, K, seed=0, optimizer=quick, co_train=False)],
}


@cache
def pooled(name, device):
    x = X[:, :, None, None] + torch.linspace(0, 1, 16).view(4, 4) if name == "pictures" else X
    pool, waits = (
        HSTEnsemble(POOLS[name](), None if name == "seeds" else 0.2, save_report=False),
        Waits(),
    )
    waits.exempt = lambda _, number: number == 0  # each epoch plans which networks run together
    fit(device, pool, waits, data=DataLoader(TensorDataset(x, LABELS), 30), epochs=4)
    return pool, waits


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.usefixtures("_one_stream")
def test_a_pool(name, rules):
    (pool, waits), (expected, _) = pooled.__wrapped__(name, DEVICE), pooled(name, None)
    for member, other in zip(pool._state.members, expected._state.members, strict=True):
        assert member.errors == pytest.approx(other.errors), member.name
    assert_alike(pool.report(), expected.report())
    # MPS cannot be sent a batch's row numbers without a wait.
    assert waits.steps and waits.found.total() == (waits.steps if rules == "MPS" else 0), (
        waits.found
    )


def test_a_members_seed_governs_its_dropout():
    def trained(outside):
        member = detectors.Detector(lambda k: nn.Sequential(nn.Dropout(), mlp(k)), K, seed=0)
        pool = HSTEnsemble([member], 0.0, save_report=False)
        before = fake.generator.manual_seed(outside).get_state()
        where = fake.on_device() | {"accelerator": "auto"}
        trainer(max_epochs=1, **where).fit(pool, DataLoader(TensorDataset(X, LABELS), 30))
        assert fake.generator.get_state().equal(before)
        return weights(pool)

    assert trained(1).equal(trained(2))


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


@pytest.fixture
def _brief_audit(monkeypatch):
    monkeypatch.setattr("lightning_symnoise._audit.training._MOST_EPOCHS", 4)


@pytest.mark.usefixtures("_brief_audit")
def test_audit(monkeypatch):
    def counted(*args, step=CrossFitted.step):
        fake.waits.clear()
        step(*args)
        waits.append(fake.waits.total())

    expected = audit(X, LABELS, progress=False, device="cpu")
    assert not fake.ops
    before, waits = fake.generator.get_state(), []
    monkeypatch.setattr(CrossFitted, "step", counted)
    assert_alike(audit(X.to(DEVICE), LABELS.to(DEVICE), progress=False), expected)
    assert any(name == "baddbmm" for name, _ in fake.ops)
    assert fake.generator.get_state().equal(before)
    assert len(waits) == 16 and not any(waits)


@pytest.mark.usefixtures("_brief_audit")
def test_the_command_embeds_and_trains_where_it_is_told(monkeypatch):
    texts = ["the cat purrs", "a dog barks", "cat naps here", "a dog runs today"]
    words = [f"{texts[n % 4]} {' '.join(['here'] * (n // 4 + 2))}" for n in range(40)]
    pd.DataFrame({"text": words, "label": [0, 1] * 20}).to_csv("texts.csv", index=False)
    model, reports = text_model(Path("model")), []
    for device in ("cpu", "fake"):
        monkeypatch.setenv("XDG_CACHE_HOME", f"cache-{device}")
        options = ["--label", "label", "--model", model, "--device", device, "--out", device]
        assert main(["audit", "texts.csv", *options]) == 0
        used = {line.partition("/")[0] for name, line in fake.ops if name in ("addmm", "baddbmm")}
        assert used == (set() if device == "cpu" else {"_audit", "_embedding"})
        reports.append(NoiseReport.load(f"{device}/report.safetensors"))
    assert_alike(*reports)


def test_pictures_are_embedded(monkeypatch):
    model, found = image_model(Path("model")), []
    picture = np.random.default_rng(0).integers(0, 256, (3, 28, 28), dtype=np.uint8)
    for device in ("cpu", "auto"):
        monkeypatch.setenv("XDG_CACHE_HOME", f"cache-{device}")
        found.append(embed_images([picture], model, device))
        assert bool(fake.ops) == (device == "auto")
    assert np.allclose(*found, atol=1e-5)
