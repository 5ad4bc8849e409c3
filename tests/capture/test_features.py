"""The input of the classifier head, as the callback keeps it."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise._capture import buffer
from lightning_symnoise._capture.head import head_input
from lightning_symnoise._scoring import probe
from lightning_symnoise._state import Sketch, affordable_width, features
from tests.runs import Model, loader, rows, trainer

SAMPLE = Path(__file__).parents[1] / "callbacks" / "samples" / "state-v3.ckpt"


def kept(crt):
    return crt.state_dict()["history"]["features"]


def test_the_head_is_the_linear_layers_that_end_the_network():
    backbone = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten())
    head = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 3))
    features = backbone(torch.randn(6, 1, 4, 4))
    loss = F.cross_entropy(head(features), torch.arange(6) % 3, label_smoothing=0.1)
    assert head_input(loss).equal(features)


def test_rows_that_were_moved_or_a_convolutional_head_give_none():
    assert head_input(nn.Linear(4, 3)(torch.randn(6, 4)).flip(0).sum()) is None
    assert head_input(nn.Conv1d(4, 3, 1)(torch.randn(6, 4, 1)).sum()) is None


@pytest.mark.parametrize("sweep", [False, True])
def test_each_row_keeps_its_own_input_from_two_epochs(sweep):
    crt = CRTCallback(sweep=sweep)
    trainer(crt, max_epochs=4).fit(Model(), loader())
    assert kept(crt)["values"].equal(rows()[0].half())
    assert (kept(crt)["counts"] == 2).all()


def test_no_budget_keeps_none():
    crt = CRTCallback(max_features_mb=0)
    trainer(crt).fit(Model(), loader())
    assert kept(crt) is None


@pytest.mark.parametrize("count", [100, 60_000, 500_000])
def test_the_budget_holds(count):
    assert 32 <= affordable_width(count, 32) <= 32 * 2**20 / 2 / count
    assert affordable_width(600_000, 32) == 0


def test_a_sketch_keeps_distances():
    x = torch.randn(40, 2_000, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.pdist(Sketch(512)(x)), torch.pdist(x), rtol=0.15, atol=0)


def test_state_of_version_3_opens_and_resumes():
    """The sample is `Model` after one epoch."""
    assert NoiseReport.from_checkpoint(SAMPLE).labels.equal(rows()[1])
    crt = CRTCallback()
    trainer(crt).fit(Model(), loader(), ckpt_path=SAMPLE, weights_only=True)
    assert kept(crt)["values"].equal(rows()[0].half()) and (kept(crt)["counts"] == 2).all()


def test_features_that_stay_the_same_are_probed_once(monkeypatch):
    calls, crt = [], CRTCallback()
    monkeypatch.setattr(features, "probe", lambda *args: calls.append(args) or probe(*args))
    trainer(crt, max_epochs=4).fit(Model(), loader())
    assert crt.report() == crt.report() != crt.report("all")
    assert len(calls) == 1


def test_features_that_span_several_blocks_keep_their_rows(monkeypatch):
    monkeypatch.setattr(buffer, "_BLOCK_CELLS", 20)
    steps, collected = torch.randn(40, 2).split([4, 4, 4, 13, 1, 9, 5]), buffer.EpochBuffer(3)
    for _ in range(2):
        for step in steps:
            collected.append_features(step)
        assert collected.features().equal(torch.cat(steps))
        collected.clear()
