"""Pools give the CPU's results, and their members have seeded streams on the device too."""

from functools import cache

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble, detectors
from lightning_symnoise.models import CNN
from tests.devices import fake_device as fake
from tests.devices.fake_device import DEVICE
from tests.devices.harness import Waits, assert_alike, fit
from tests.ensemble.made import blobs, mlp, quick, weights
from tests.runs import K, trainer

X, LABELS, TRUTH = blobs(90)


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
    epochs = 2 if name == "seeds" else 4  # the methods first warm up
    fit(device, pool, waits, data=DataLoader(TensorDataset(x, LABELS), 30), epochs=epochs)
    return pool, waits


@pytest.mark.parametrize(
    ("rules", "name"), [("CUDA", "seeds"), *(("MPS", name) for name in POOLS)], indirect=["rules"]
)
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
