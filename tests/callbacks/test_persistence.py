import logging
import os
import subprocess
import sys
from pathlib import Path

import lightning as L
import matplotlib
import pytest
import pytorch_lightning as legacy
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger, WandbLogger
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from lightning_symnoise import PersistenceCallback
from lightning_symnoise._maths import persistence as maths
from tests.homology import reference
from tests.runs import K, Model, Witness, loader, seed, traces, trainer
from tests.wandb_offline import finish_and_read


class Memory(Logger):
    name = version = "memory"

    def __init__(self):
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append({"step": step, **metrics})

    def log_hyperparams(self, *args, **kwargs):
        pass


def fit(model, *callbacks, ckpt_path=None, **options):
    logger = Memory()
    trainer(*callbacks, logger=logger, **options).fit(model, loader(), ckpt_path=ckpt_path)
    return logger.rows


def layers(row):
    return {key.split("/", 2)[2]: value for key, value in row.items() if "/layer/" in key}


def with_bias(layer):
    return torch.cat([layer.weight, layer.bias[:, None]], 1)


@pytest.mark.parametrize("precision", ["32-true", "bf16-true", "bf16-mixed"])
@pytest.mark.parametrize("bias", [False, True])
def test_each_epoch_logs_gudhis_values(bias, precision):
    model = Model()
    rows = fit(model, PersistenceCallback(bias=bias), precision=precision)
    expected = reference([with_bias(one) if bias else one.weight for one in model.net[::3]])
    assert [(row["epoch"], row["step"]) for row in rows] == [(0, 4), (1, 9), (2, 14)]
    assert layers(rows[-1]) == pytest.approx({"net.0": expected[0], "net.3": expected[1]}, abs=1e-5)
    assert rows[-1]["persistence/mean"] == pytest.approx(sum(expected) / 2, abs=1e-5)


class Conv1D(nn.Module):
    """As in Hugging Face's GPT-2."""

    def __init__(self, nf, nx):
        super().__init__()
        self.nf, self.weight = nf, nn.Parameter(torch.randn(nx, nf))
        self.bias = nn.Parameter(torch.randn(nf))


class Zoo(Model):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Unflatten(1, (1, 1, 5)),
            nn.Conv2d(1, 2, 3, padding=1),
            nn.Conv2d(2, 4, 1),
            nn.Flatten(),
            nn.LazyLinear(6),
            parametrizations.spectral_norm(nn.Linear(6, 6)),
            prune.l1_unstructured(nn.Linear(6, K), "weight", 0.5),
        )
        self.fused, self.cross = nn.MultiheadAttention(4, 2), nn.MultiheadAttention(4, 2, kdim=3)
        nn.init.normal_(self.cross.in_proj_bias)
        self.gpt, self.words, self.idle = Conv1D(6, 2), nn.Embedding(9, 4), nn.Conv1d(2, 2, 3)


def test_any_model_is_measured_and_left_untouched(caplog):
    seed()
    plain = Zoo()
    fit(plain)
    before = traces(plain)
    seed()
    model = Zoo()
    with caplog.at_level(logging.INFO):
        *_, last = fit(model, PersistenceCallback(bias=True))
    assert traces(model) == before
    assert not model.net[1]._forward_hooks

    model.eval()(torch.zeros(1, 5))  # renews the pruned weight
    fused, cross = model.fused, model.cross
    pairs = {
        "net.2": (model.net[2].weight.flatten(1), model.net[2].bias),
        **{f"net.{n}": (model.net[n].weight, model.net[n].bias) for n in (4, 5, 6)},
        "fused.in_proj": (fused.in_proj_weight, fused.in_proj_bias),
        "fused.out_proj": (fused.out_proj.weight, fused.out_proj.bias),
        "cross.q_proj": (cross.q_proj_weight, cross.in_proj_bias[:4]),
        "cross.k_proj": (cross.k_proj_weight, cross.in_proj_bias[4:8]),
        "cross.v_proj": (cross.v_proj_weight, cross.in_proj_bias[8:]),
        "cross.out_proj": (cross.out_proj.weight, cross.out_proj.bias),
        "gpt": (model.gpt.weight.T, model.gpt.bias),
    }
    expected = reference([torch.cat([w, b[:, None]], 1) for w, b in pairs.values()])
    assert layers(last) == pytest.approx(dict(zip(pairs, expected, strict=True)), abs=1e-5)
    approximate = maths.convolution_persistence(model.net[1].weight, 5, 5).item()
    assert last["persistence/conv_approx/net.1"] == pytest.approx(approximate)
    assert last["persistence/mean"] == pytest.approx((sum(expected) + approximate) / 12, abs=1e-5)
    assert "convolution layers: words" in caplog.text
    assert "did not run: idle" in caplog.text


def test_layers_by_name():
    (row,) = fit(Zoo(), PersistenceCallback(["fused", "*.k_proj", "net.4"]), max_epochs=1)
    assert set(layers(row)) == {"fused.in_proj", "fused.out_proj", "cross.k_proj", "net.4"}
    with pytest.raises(ValueError, match=r"No layer matches 'head'.*net\.0"):
        fit(Model(), PersistenceCallback(["head"]))


def test_a_frozen_layers_tree_is_found_once_unless_it_moves(monkeypatch):
    shapes, find = [], maths.spanning_tree
    monkeypatch.setattr(
        "lightning_symnoise.callbacks._persistence.spanning_tree",
        lambda w: shapes.append(w.shape) or find(w),
    )

    class Moves(L.Callback):
        def on_train_epoch_start(self, trainer, model):
            if trainer.current_epoch == 3:
                model.net[0].weight.data[0] += 1

    model = Model()
    model.net[0].requires_grad_(False)
    *_, last = fit(model, Moves(), PersistenceCallback(), max_epochs=5)
    assert (shapes.count((8, 5)), shapes.count((K, 8))) == (2, 5)
    expected = reference([one.weight for one in model.net[::3]])
    assert list(layers(last).values()) == pytest.approx(expected, abs=1e-5)


def test_every_n_steps_with_accumulation_and_resuming():
    options = {"accumulate_grad_batches": 2}
    fitter = trainer(max_epochs=1, **options)
    fitter.fit(Model(), loader())
    fitter.save_checkpoint("one.ckpt")
    rows = fit(Model(), PersistenceCallback(every_n_steps=2), **options)
    assert [row["step"] for row in rows] == [1, 3, 5, 7]
    rows = fit(Model(), PersistenceCallback(every_n_steps=2), ckpt_path="one.ckpt", **options)
    assert [row["step"] for row in rows] == [3, 5, 7]


class Convolving(Model):
    def __init__(self):
        super().__init__()
        front = nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 2), nn.Flatten()
        self.net = nn.Sequential(*front, nn.Linear(8, K))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.net(batch[0]), batch[1])


@pytest.mark.parametrize("whole", [False, True])
def test_compiled_models(whole):
    seed()
    expected = fit(Convolving(), PersistenceCallback(), limit_train_batches=3)
    seed()
    model = Convolving()
    if whole:
        model = torch.compile(model, backend="aot_eager", fullgraph=True)
    else:
        model.net = torch.compile(model.net, backend="aot_eager", fullgraph=True)
    assert fit(model, PersistenceCallback(), limit_train_batches=3) == expected
    assert "persistence/conv_approx/net.1" in expected[0]


def test_legacy_namespace():
    model = type("Legacy", (Witness, legacy.LightningModule), {})()
    fitter = trainer(PersistenceCallback(), namespace=legacy)
    fitter.fit(model, loader())
    expected = sum(reference([one.weight for one in model.net[::3]])) / 2
    assert fitter.callback_metrics["persistence/mean"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("value", "cause"), [(0, "zero"), (torch.nan, "not finite")])
def test_zero_or_broken_weights_only_warn(value, cause):
    model = Model()
    for weight in model.parameters():
        nn.init.constant_(weight, value)
    with pytest.warns(UserWarning, match=cause) as warned:
        assert fit(model, PersistenceCallback()) == []
    assert sum(cause in str(warning.message) for warning in warned) == 1
    assert len(model.said) == 3


def test_lightnings_early_stopping_follows_it():
    seed()
    stop = EarlyStopping("persistence/mean", mode="max", patience=2)
    rows = fit(Model(), stop, PersistenceCallback(), max_epochs=100)
    means = [row["persistence/mean"] for row in rows]
    assert means.index(max(means)) == len(means) - 3


def test_two_processes():
    script = """
import torch
from lightning_symnoise import PersistenceCallback
from tests.runs import Model, loader, trainer

model, fitter = Model(), trainer(PersistenceCallback(), strategy="ddp_fork", devices=2)
fitter.fit(model, loader())
torch.save([fitter.callback_metrics, [layer.weight for layer in model.net[::3]]], "result")
"""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=240)
    logged, weights = torch.load("result")
    assert logged["persistence/mean"] == pytest.approx(sum(reference(weights)) / 2, abs=1e-5)


def test_curves_and_diagrams_in_wandb():
    logger, model = WandbLogger(save_dir="."), Model()
    fonts = matplotlib.rcParams["font.family"]
    trainer(PersistenceCallback(), logger=logger).fit(model, loader())
    run = finish_and_read(logger)
    steps, means = zip(*run.series("persistence/mean"), strict=True)
    assert steps == (4, 9, 14)
    expected = sum(reference([one.weight for one in model.net[::3]])) / 2
    assert means[-1] == pytest.approx(expected, abs=1e-5)
    ((_, picture),) = run.series("persistence/diagrams.path")
    assert (run.files / picture).read_bytes().startswith(b"\x89PNG")
    assert matplotlib.rcParams["font.family"] == fonts


def test_without_gudhi_only_the_diagrams_are_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "gudhi", None)
    logger = WandbLogger(save_dir=".")
    with pytest.warns(UserWarning, match="no diagrams, because gudhi is not installed"):
        trainer(PersistenceCallback(), logger=logger).fit(Model(), loader())
    assert len(finish_and_read(logger).series("persistence/mean")) == 3
