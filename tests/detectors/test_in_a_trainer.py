"""What every method promises."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise.detectors import AUM, NLS, ConfidentLearning, CoTeaching, DivideMix
from lightning_symnoise.models import CNN
from tests.ensemble.made import K, blobs, loader, mlp, quick, weights
from tests.runs import trainer

ROOT = Path(__file__).parents[2]
METHODS = [ConfidentLearning, AUM, DivideMix, CoTeaching, NLS]
every_method = pytest.mark.parametrize("method", METHODS)
pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")

TWO_PROCESSES = """
import torch
from lightning.pytorch import Callback
from tests.detectors.test_in_a_trainer import loader, pool_of, trainer

class Save(Callback):
    def on_train_end(self, trainer, pool):
        torch.save([member.state for member in pool.members], f"states{trainer.global_rank}")

trainer(Save(), strategy="ddp_fork", devices=2, max_epochs=4).fit(pool_of(), loader(batch_size=20))
"""


def pool_of(methods=METHODS, network=mlp, classes=K, noise_rate=0.2):
    members = [method(network, classes, seed=0, optimizer=quick) for method in methods]
    return HSTEnsemble(members, noise_rate, save_report=False)


def f1(report):
    _, labels, truth = blobs()
    wrong = labels != truth
    return 2 * (report.flagged & wrong).sum() / (report.flagged.sum() + wrong.sum())


def assert_same_state(one, other):
    torch.testing.assert_close(one, other, atol=0, rtol=0)


@every_method
def test_alone_it_finds_planted_flips_and_so_does_a_callback_on_top(method):
    pool, crt = pool_of([method]), CRTCallback()
    trainer(crt, max_epochs=12).fit(pool, loader())
    report, wrong = pool.report(), blobs()[1] != blobs()[2]
    assert report.flagged[wrong].float().mean() > 0.85
    assert wrong[report.score.topk(int(wrong.sum())).indices].float().mean() > 0.85
    # AUM's threshold is nearly the highest of 60 margins here, which costs it precision.
    assert report.flagged[~wrong].float().mean() < (0.2 if method is AUM else 0.05)
    assert f1(crt.report()) > 0.85


@every_method
@pytest.mark.parametrize("max_epochs", [5, 50])
def test_its_own_stage_runs_however_low_the_error(method, max_epochs):
    pool = pool_of([method], noise_rate=0.45)
    trainer(max_epochs=max_epochs).fit(pool, loader())
    (record,), state = pool._state.members, pool.members[0].state
    assert record.errors[0] < 0.45
    assert record.stopped == "consistent"
    assert len(record.errors) == min(max_epochs, 9) or state["stale"] == 2
    assert (state["warm_up"], state["done"]) == (1, len(record.errors) - 1)


@pytest.mark.parametrize("method", [DivideMix, CoTeaching, NLS])
def test_its_own_stage_trains_otherwise_than_the_warm_up(method):
    class Cold(method):
        def end_epoch(self, sweep):
            super().end_epoch(sweep)
            self.state.update(warm_up=0, forget=0.0, smoothing=0.0)

    pool = pool_of([method, Cold])
    trainer(max_epochs=2).fit(pool, loader())
    assert (weights(pool.members[0]) - weights(pool.members[1])).abs().max() > 0.01


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true", "64-true"])
def test_every_weight_gets_a_gradient_from_awkward_batches(precision):
    class Check(Callback):
        def on_after_backward(self, trainer, pool):
            assert all(weight.grad.isfinite().all() for weight in pool.parameters())

    x, labels, truth = blobs(201)  # the last batch is one row
    labels[:40], labels[50], labels[60::9] = -100, K, -100  # a blank batch, and a class of one
    pool = pool_of(classes=K + 2)
    data = DataLoader(TensorDataset(x, labels), 40)
    trainer(Check(), max_epochs=8, precision=precision).fit(pool, data)
    for record in pool._state.members:
        assert not record.flagged[labels < 0].any()
        assert 0 <= record.score.min() <= record.score.max() <= 1
        assert (record.classes[:, 0] == truth).float().mean() > 0.85, record.name


@pytest.mark.parametrize("classes", [2, 3000])
def test_few_and_many_classes_and_rows_that_are_drawn_late(classes):
    x, labels, truth = blobs(360)
    rows = (truth < 2) & (labels < 2)
    x, labels, truth = x[rows], labels[rows] * (classes - 1), truth[rows] * (classes - 1)
    data, pool = TensorDataset(x, labels), pool_of(classes=classes, noise_rate=0.1)
    trainer(max_epochs=10).fit(pool, DataLoader(data, 40, sampler=RandomSampler(data, True)))
    for member, record in zip(pool.members, pool._state.members, strict=True):
        assert (record.classes[:, 0] == truth).float().mean() > 0.9, record.name
        sizes = [value.numel() for value in member.state.values() if torch.is_tensor(value)]
        assert max(sizes, default=0) <= 20 * len(x)


def test_images():
    x, labels, truth = blobs(120)
    pictures = x[:, :, None, None] + 0.1 * torch.randn(120, x.shape[1], 4, 4)
    pool = pool_of(network=partial(CNN, channels=[8]))
    trainer(max_epochs=6).fit(pool, DataLoader(TensorDataset(pictures, labels), 30))
    for record in pool._state.members:
        assert (record.classes[:, 0] == truth).float().mean() > 0.85, record.name


def test_a_resumed_run_equals_an_unbroken_one():
    def network(outputs):
        return nn.Sequential(nn.Dropout(0.1), mlp(outputs))

    whole, saver = pool_of(network=network), ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    trainer(saver, max_epochs=7, enable_checkpointing=True).fit(whole, loader())
    for epoch in (0, 5):  # in the warm-up, and once the learning rate has fallen
        resumed, path = pool_of(network=network), f"epoch={epoch}.ckpt"
        trainer(max_epochs=7).fit(resumed, loader(), ckpt_path=path, weights_only=True)
        assert weights(resumed).equal(weights(whole))
        assert_same_state(*([one.state for one in pool.members] for pool in (whole, resumed)))
        assert resumed.report() == whole.report()


def test_the_papers_pool_loads_from_its_network_alone():
    pool, fitter = HSTEnsemble.from_paper(mlp, K, optimizer=quick, noise_rate=0.2), trainer()
    fitter.fit(pool, loader())
    fitter.save_checkpoint("pool.ckpt")
    loaded = HSTEnsemble.load_from_checkpoint("pool.ckpt", network=mlp)
    assert [type(member) for member in loaded.members[::2]] == [NLS, *METHODS[:-1]]
    assert loaded(blobs()[0]).equal(pool(blobs()[0]))
    assert loaded.report() == pool.report()


def test_two_processes_end_with_one_state():
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", TWO_PROCESSES], env=environment, check=True, timeout=240)
    first, second = torch.load("states0"), torch.load("states1")
    assert_same_state(first, second)
    assert all(state["done"] >= 2 for state in first)
    assert first[METHODS.index(AUM)]["sums"][:, 2].tolist() == [4] * 240


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (ConfidentLearning, "folds", 1),
        (AUM, "percentile", 101),
        (DivideMix, "alpha", 0),
        (DivideMix, "unlabelled_weight", -1),
        (CoTeaching, "forget_rate", 20),
        (NLS, "smoothing", 0.1),
    ],
)
def test_bad_options_are_named(method, option, value):
    with pytest.raises(ValueError, match=option):
        method(mlp, K, **{option: value})


def test_the_detector_in_the_docs():
    page = (ROOT / "docs" / "ensembles.md").read_text().partition("## Add a detector")[2]
    names = {"network": mlp, "num_classes": K, "loader": loader(batch_size=10)}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert f1(names["report"]) > 0.85
