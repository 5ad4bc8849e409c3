"""The scripts of examples/paper, and the data module and cache under them."""

import importlib
import logging
import runpy
import sys
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from matplotlib.image import imread
from safetensors.numpy import load_file
from sklearn.datasets import load_digits

from lightning_symnoise import CRTCallback
from lightning_symnoise.functional import neural_persistence
from lightning_symnoise.models import MLP, Classifier

FOLDER = Path(__file__).parents[2] / "examples" / "paper"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    """The scripts import their neighbours, and set process-wide state that is put back here."""
    monkeypatch.syspath_prepend(FOLDER)
    logger = logging.getLogger("lightning.pytorch")
    level = logger.level
    yield
    logger.setLevel(level)
    torch.set_flush_denormal(False)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    digits = load_digits()
    x, y = (digits.images * 15).astype(np.uint8), digits.target
    path = tmp_path_factory.mktemp("paper") / "mnist.npz"
    np.savez(path, x_train=x[:500], y_train=y[:500], x_test=x[500:600], y_test=y[500:600])
    return path


def numbered(*injections, **options):
    """Sample i is the number i, of class i % 10. The first 20 are there from the start."""
    module, rows = importlib.import_module("_injection"), torch.arange(60)
    injections = [module.Injection(*one) for one in injections]
    return module.InjectionDataModule(rows[:, None].float(), rows % 10, 20, injections, **options)


def fit(data, *callbacks, reload=1):
    L.Trainer(
        max_epochs=5,
        callbacks=list(callbacks),
        reload_dataloaders_every_n_epochs=reload,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Classifier(lambda width: MLP(width, in_features=1), 10), data)


def run_script(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")


def test_the_stated_rows_join_at_the_stated_epochs():
    seen = [[] for _ in range(5)]

    class Note(L.Callback):
        def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
            rows, labels = batch[0].flatten().long().tolist(), batch[1].tolist()
            seen[trainer.current_epoch] += zip(rows, labels, strict=True)

    crt = CRTCallback(save_report=False)
    fit(numbered((1, 7, True), (3, 5, False), (3, 2, True), batch_size=8), Note(), crt)

    sizes, noisy = [20, 27, 27, 34, 34], {*range(20, 27), 32, 33}
    for pairs, size in zip(seen, sizes, strict=True):
        assert sorted(row for row, _ in pairs) == list(range(size))
        assert {row for row, label in pairs if label != row % 10} == noisy & set(range(size))
        assert set(pairs) <= set(seen[-1])
    assert seen[1] != seen[2]
    assert crt.epochs.tolist() == [0, 1, 2, 3, 4]
    assert (crt.predictions >= 0).equal(torch.arange(34) < torch.tensor(sizes)[:, None])


def test_starting_noise_spares_rows_that_are_injected_as_clean():
    data = numbered((1, 10, False), noise_rate=1.0)
    assert (data.train_set.tensors[1] != data.true_labels).tolist() == [True] * 20 + [False] * 10


def test_schedules_that_cannot_be_kept_are_refused():
    with pytest.raises(ValueError, match="needs 61 rows"):
        numbered((1, 41, True))
    with pytest.raises(ValueError, match="in order of epoch"):
        numbered((2, 1, True), (1, 1, True))
    with pytest.raises(ValueError, match="reload_dataloaders_every_n_epochs"):
        fit(numbered((1, 5, True)), reload=0)


def test_a_run_that_borrows_its_beginning_equals_an_unbroken_one(stand_in, tmp_path, capsys):
    Run = importlib.import_module("_training").Run
    joining = (importlib.import_module("_injection").Injection(2, 60, True),)
    trainings = importlib.import_module("_sources").mnist(stand_in, tmp_path)
    trainings.curves(Run(300, 2))
    capsys.readouterr()
    resumed = trainings.curves(run := Run(300, 5, injections=joining))
    assert capsys.readouterr().out.splitlines() == [f"Training from epoch 2: {run}"]
    trainings.curves(run)
    assert not capsys.readouterr().out

    trainings._fit(run, 0, tmp_path / "unbroken")
    unbroken = load_file(tmp_path / "unbroken")
    for key in ("persistence", "shuffled", "loss", "memorised"):
        np.testing.assert_array_equal(resumed[key], unbroken[key])

    state = torch.load(trainings._path(run, ".ckpt"), weights_only=True)["state_dict"]
    tensors = list(state.values())
    layers = [torch.column_stack(pair) for pair in zip(tensors[::2], tensors[1::2], strict=True)]
    spread = np.mean([w.std() for w in layers]) / max(w.abs().max() for w in layers)
    assert resumed["persistence"][-1] == pytest.approx(neural_persistence(layers).mean().item())
    assert resumed["spread"][-1] == pytest.approx(float(spread))


@pytest.mark.parametrize("name", ["figure3", "figure4", "figure6", "figure7", "spread"])
def test_the_quick_setting_writes_its_picture(name, stand_in, tmp_path, monkeypatch, capsys):
    run_script(monkeypatch, name, stand_in, "--cache", stand_in.parent, "--out", tmp_path)
    picture = imread(tmp_path / f"paper-{name}.png")
    assert (np.ptp(picture[..., :3], axis=2) > 0.2).sum() > 100  # only the data has colour
    assert "nan" not in capsys.readouterr().out.split()


def test_a_file_that_is_too_small_is_named_as_the_cause(stand_in, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run_script(monkeypatch, "figure4", stand_in, "--setting", "paper")
    assert "needs 20000 rows, but the data has 500" in capsys.readouterr().err
