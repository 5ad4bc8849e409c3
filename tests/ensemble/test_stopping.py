"""The guards for a noise rate that is out of a member's reach."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble
from lightning_symnoise.detectors import Detector
from lightning_symnoise.ensemble._stopping import _has_settled
from tests.ensemble.made import K, blobs, loader, mlp, quick
from tests.runs import trainer


def capped_message(pool):
    (message,) = [one.message for one in pool.report().warnings if one.code == "member_capped"]
    return message


def memorisers(seeds, max_epochs=30, stopping="auto", **fit):
    """Forty columns of noise let a wide network fit any label."""
    x, labels, _ = blobs(480)
    x = torch.cat([x, 0.7 * torch.randn(480, 40, generator=torch.manual_seed(0))], 1)

    def wide(outputs):
        return nn.Sequential(nn.Linear(46, 256), nn.ReLU(), nn.Linear(256, outputs))

    adam = partial(torch.optim.Adam, lr=0.004)
    members = [Detector(wide, K, seed=seed, optimizer=adam) for seed in seeds]
    pool = HSTEnsemble(members, 0.02, stopping=stopping)
    fitter = trainer(max_epochs=max_epochs)
    fitter.fit(pool, DataLoader(TensorDataset(x, labels), 80), weights_only=True, **fit)
    return pool


def test_the_papers_rule_stops_at_the_rate_and_nowhere_else():
    class Staged(Detector):
        def may_stop(self):
            return False

    (member,) = memorisers([0], stopping="paper")._state.members
    assert member.stopped == "consistent" and member.errors[-1] <= 0.02 < min(member.errors[:-1])
    for stopping, stopped in ("paper", "consistent"), ("auto", None):
        pool = HSTEnsemble([Staged(mlp, K, seed=0, optimizer=quick)], 0.5, stopping=stopping)
        trainer(max_epochs=2).fit(pool, loader())
        assert pool._state.members[0].stopped == stopped
    with pytest.raises(ValueError, match="stopping must be"):
        HSTEnsemble([Staged(mlp, K)], stopping="never")


def test_a_rate_that_is_too_low_does_not_let_members_memorise(monkeypatch):
    _, labels, truth = blobs(480)

    def found(pool):
        return pool.report().flagged[labels != truth].float().mean()

    guarded = memorisers([0, 1])
    assert found(guarded) > 0.7
    assert [member.stopped for member in guarded._state.members] == ["memorising"] * 2
    assert memorisers([1])._state.members[0].errors == guarded._state.members[1].errors

    monkeypatch.setattr("lightning_symnoise.ensemble._stopping._FITTED", 2)
    monkeypatch.setattr("lightning_symnoise.ensemble._stopping._FEWEST_EPOCHS", 100)
    assert found(memorisers([0])) < 0.2


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
def test_the_guard_survives_a_checkpoint():
    early = memorisers([0, 1], max_epochs=4)
    assert early._state.active()
    early.trainer.save_checkpoint("early.ckpt")
    assert memorisers([0, 1], ckpt_path="early.ckpt").report() == memorisers([0, 1]).report()


def test_a_member_that_cannot_memorise_stops_once_it_has_settled():
    def linear(outputs):
        return nn.Linear(6, outputs)

    pool, fitter = (
        HSTEnsemble([Detector(linear, K, seed=0, optimizer=quick)], 0.1),
        trainer(max_epochs=100),
    )
    fitter.fit(pool, loader())
    assert fitter.current_epoch < 35
    assert pool._state.members[0].stopped == "settled"
    assert not pool.report().warnings


@pytest.mark.parametrize(
    ("errors", "settled"),
    [
        ([0.3] * 12, True),
        ([0.3] * 5, False),  # too early to tell
        ([0.4 - 0.005 * epoch for epoch in range(20)], False),  # slow, but it will get there
        ([0.66] * 20, False),  # it has not begun to learn
        ([0.66] * 30, True),
    ],
)
def test_settling(errors, settled):
    assert _has_settled(errors, 0.2, torch.arange(300) % 3, steps=50) == settled


def test_a_member_with_few_steps_an_epoch_gets_longer():
    labels = torch.arange(300) % 3
    assert not _has_settled([0.3] * 29, 0.2, labels, steps=8)
    assert _has_settled([0.3] * 30, 0.2, labels, steps=8)


@pytest.mark.parametrize(("error", "epochs"), [(0.02, 10), (0.04, 60)])
def test_a_member_that_has_hardly_learnt_a_rare_class_gets_longer(error, epochs):
    labels = (torch.arange(1000) < 50).long()
    assert _has_settled([error] * epochs, 0.01, labels, steps=50)
    assert not _has_settled([error] * (epochs - 1), 0.01, labels, steps=50)
