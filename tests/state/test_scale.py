"""What must hold however many rows, classes and epochs there are."""

import io
import re

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_symnoise._builders.from_run import from_run
from lightning_symnoise._state import (
    CallbackState,
    EpochPredictions,
    History,
    HistorySettings,
    RowIndex,
)
from lightning_symnoise.callbacks import _curves
from lightning_symnoise.report import NoiseReport


def new_history(rows, classes, budget_mb):
    return History(RowIndex.of(torch.arange(rows)), classes, HistorySettings(budget_mb, None))


def visits(said, labels, classes):
    """What `observe` makes of a network that predicts ``said``."""
    right = said == labels
    best_other = np.where(right, (labels + 1) % classes, said)
    margins = torch.from_numpy(np.where(right, 3.0, -3.0))
    columns = torch.from_numpy(best_other).int(), margins.half(), (0.1 - margins).clamp(0.1).float()
    return EpochPredictions(torch.arange(len(said)), None, torch.from_numpy(labels), *columns)


def wandering(history, epochs, strays):
    """Record a run whose rows stray to any class. Returns each class's share of a naive vote."""
    rows, classes = len(history.labels), history.num_classes
    generator, labels = np.random.default_rng(0), np.arange(rows) % classes
    truth = np.where(generator.random(rows) < 0.2, generator.integers(classes, size=rows), labels)
    sums = np.zeros((rows, classes))
    for epoch in range(epochs):
        stray = generator.random(rows) < strays(epoch)
        said = np.where(stray, generator.integers(classes, size=rows), truth)
        history.add(epoch, visits(said, labels, classes))
        z = np.bincount(labels, said == labels, classes) / np.bincount(labels).clip(1)
        sums[np.arange(rows), said] += z[said]
    return sums / sums.sum(1, keepdims=True)


def stored_bytes(history):
    file = io.BytesIO()
    torch.save(CallbackState(history).state(), file)
    return file.tell()


def thinning_note(report):
    return next((one.message for one in report.warnings if one.code == "history_thinned"), None)


def test_thousands_of_epochs_stay_exact_and_within_the_budget():
    # A row has as many bytes as the default budget gives one of CIFAR-100's.
    history = new_history(1000, 100, budget_mb=64 / 50)
    shares = wandering(history, 2500, lambda epoch: 0.5)
    assert (shares > 0).sum(1).min() > 90
    report = from_run(CallbackState(history), "all")
    assert thinning_note(report) is None
    assert report.suggested.tolist() == shares.argmax(1).tolist()
    np.testing.assert_allclose(report.top_weights, -np.sort(-shares)[:, :4], atol=1e-6)

    assert len(history.epochs) >= 64
    held = [*history._columns.values(), history._fractions, *history.thinned, history.labels]
    assert sum(part.untyped_storage().nbytes() for part in held) <= 2**20 * 64 / 50
    assert stored_bytes(history) <= 2**20 * 64 / 50 + 5000  # for the file's own structure


@pytest.mark.parametrize("strays", [lambda epoch: 0.93, lambda epoch: 0.9 * (epoch < 60) + 0.1])
def test_lost_votes_are_owned_up_to(strays):
    history = new_history(600, 30, budget_mb=1e-3)
    shares = wandering(history, 300, strays)
    report = from_run(CallbackState(history), "all")
    doubtful = int(re.search(r"up to (\d+) of them", thinning_note(report))[1])
    assert (report.suggested.numpy() != shares.argmax(1)).sum() <= doubtful
    assert (report.mass.numpy() <= shares[np.arange(600), report.suggested] + 1e-6).all()


def test_a_row_that_wandered_early_still_finds_a_place_for_its_class():
    history, labels = new_history(8, 8, budget_mb=1e-5), np.arange(8)
    for epoch in range(200):
        said = labels.copy()
        said[0] = 1 + epoch // 10 if epoch < 40 else 7
        history.add(epoch, visits(said, labels, 8))
    report = from_run(CallbackState(history), "all")
    assert (report.suggested[0], report.mass[0]) == (7, pytest.approx(160 / 200))


def test_a_state_is_a_snapshot_and_resumes_to_the_same_history():
    labels, generator = np.arange(200) % 40, np.random.default_rng(0)
    said = np.where(generator.random((300, 200)) < 0.5, labels, generator.integers(40, size=200))
    said[:130] %= 3
    unbroken = new_history(200, 40, budget_mb=0.12)
    for epoch in range(300):
        if epoch == 130:
            state = unbroken.state()
        unbroken.add(epoch, visits(said[epoch], labels, 40))
    assert 0 < state["thinned"]["classes"].shape[1] < unbroken.thinned.classes.shape[1]
    for _ in range(2):
        resumed = History.from_state(state)
        for epoch in range(130, 300):
            resumed.add(epoch, visits(said[epoch], labels, 40))
        assert from_run(CallbackState(resumed), "all") == from_run(CallbackState(unbroken), "all")


def test_a_row_among_millions_takes_under_170_bytes_however_long_the_run():
    sizes = []
    for epochs in (20, 100):
        history = new_history(20_000, 1000, budget_mb=64 * 20_000 / 10**7)
        labels = np.arange(20_000) % 1000
        for epoch in range(epochs):
            said = (labels + epoch * (np.arange(20_000) % 3 == 0)) % 1000
            history.add(epoch, visits(said, labels, 1000))
        sizes.append(stored_bytes(history))
    assert sizes[0] == sizes[1] < 170 * 20_000


class Largest(TorchDispatchMode):
    cells = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [one for one in tree_leaves(result) if isinstance(one, torch.Tensor)]
        self.cells = max([self.cells, *(one.numel() for one in tensors)])
        return result


def test_nothing_holds_a_number_for_each_row_and_class():
    rows, classes = 6000, 1500
    with Largest() as largest:
        history = new_history(rows, classes, budget_mb=1e-3)
        wandering(history, 20, lambda epoch: 0.3)
        report = NoiseReport.pool(
            [from_run(CallbackState(history), window) for window in ("auto", "all")]
        )
        asked = report.spot_check()
        str(report.calibrate(asked, report.labels[asked]))
    assert rows <= largest.cells <= 32 * rows


def test_a_large_history_is_judged_whole_once_and_after_its_last_epoch(monkeypatch):
    monkeypatch.setattr(_curves, "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(_curves, "_MOST_ROWS_IN_AN_EPOCH", 200)
    history, curves = new_history(300, 5, budget_mb=1), _curves.Curves()
    wandering(history, 8, lambda epoch: 0.1)
    expected = from_run(CallbackState(history))
    curves.values(CallbackState(history), None, exact=True)
    assert not curves.exact
    assert (
        curves.values(CallbackState(history), None, exact=True)["noise_rate"] == expected.noise_rate
    )
    with monkeypatch.context() as patch:
        patch.delattr("lightning_symnoise._builders.from_run.judge_run")
        assert from_run(CallbackState(history), known=curves.take_verdict) == expected
    run = CallbackState(history)
    curves.values(run, None, exact=True)
    assert curves.take_verdict(run, (0, 2)).window == (0, 2)
    curves.values(run, None, exact=True)
    history.add(8, visits(history.labels.numpy(), history.labels.numpy(), 5))
    with monkeypatch.context() as patch:
        patch.setattr(_curves, "run_verdict", lambda *_: "anew")
        assert curves.take_verdict(run, "auto") == "anew"
