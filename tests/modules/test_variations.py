"""Combinations of the patterns that could be misread, or could disturb training."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torchmetrics import SumMetric

from lightning_symnoise import CRTCallback
from lightning_symnoise._capture.losses import calls_behind
from lightning_symnoise._capture.margins import needs_head
from lightning_symnoise._capture.planning import Planner
from tests.modules.harness import (
    D,
    H,
    K,
    Pattern,
    body,
    check,
    first_error,
    fit,
    mlp,
    planted,
    returning,
)
from tests.modules.test_margins_and_heads import TwoLabels
from tests.modules.test_self_supervised import SimCLR


def mixup(x):
    """The mixed inputs, and a loss for logits and the unmixed labels."""
    share, other = np.random.beta(2, 1), torch.randperm(len(x))

    def loss(scores, y):
        return F.cross_entropy(scores, y[other]).lerp(F.cross_entropy(scores, y), share)

    return x[other].lerp(x, share), loss


class LabelLast(Pattern):
    def item(self, x, y, index, train):
        return x, index % K, y

    def training_step(self, batch, batch_idx):
        x, loss = mixup(batch[0])
        return loss(self(x), batch[2])

    def step(self, batch):
        return F.cross_entropy(self(batch[0]), batch[2])


def test_a_sweep_takes_the_labels_that_the_loss_took():
    check(LabelLast)


def test_a_sweep_refuses_labels_that_mixed_targets_were_not_made_from():
    class Soft(LabelLast):
        def training_step(self, batch, batch_idx):
            x, y = batch[0], F.one_hot(batch[2], K).float()
            return F.cross_entropy(self(x.lerp(x.flip(0), 0.3)), y.lerp(y.flip(0), 0.3))

    assert "sweep=lambda" in first_error(Soft)


class MixedHeads(TwoLabels):
    coarse = "group"

    def build(self):
        self.body, self.fine, self.rough = body(), nn.Linear(H, K), nn.Linear(H, 2)

    def item(self, x, y, coarse, index):
        return {"x": x, "label": y, "group": coarse}

    def forward(self, x):
        return self.fine(features := self.body(x)), self.rough(features)

    def step(self, batch):
        x, loss = mixup(batch["x"]) if self.training else (batch["x"], F.cross_entropy)
        return sum(map(loss, self(x), (batch["label"], batch["group"])))


def test_names_pick_heads_under_mixup_too():
    assert '[CRTCallback(name="label"), CRTCallback(name="group")]' in first_error(MixedHeads)
    check(MixedHeads, {"name": "label"}, {"name": "group"})


class Counts(LabelLast):
    epochs, sizes = 2, (100, 50)

    def build(self):
        self.model, self.meters = mlp(), nn.ModuleDict({"rows": SumMetric()})
        self.register_buffer("batches", torch.zeros(()))

    def step(self, batch):
        self.batches += 1
        self.meters["rows"].update(len(batch[0]))
        return super().step(batch)


def test_a_sweep_leaves_what_validation_counts_alone():
    plain, watched = fit(Counts), fit(Counts, CRTCallback(save_report=False))
    assert watched.batches == plain.batches
    assert watched.meters["rows"].compute() == plain.meters["rows"].compute()


class Mixes(Pattern):
    epochs, sizes = 2, (100, 50)

    def training_step(self, batch, batch_idx):
        x, loss = mixup(batch[0])
        return loss(self(x), batch[1])


class SwapsWeights(Mixes):
    def build(self):
        self.model = mlp()
        self.averaged = deepcopy(self.model.state_dict())

    def validation_step(self, batch, batch_idx):
        trained = deepcopy(self.model.state_dict())
        self.model.load_state_dict(self.averaged)
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.model.load_state_dict(trained)
        return loss


def test_a_sweep_lets_validation_put_the_trained_weights_back():
    plain, watched = fit(SwapsWeights), fit(SwapsWeights, crt := CRTCallback(save_report=False))
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert crt.report().seen.all()


class ValidatesACopy(Mixes):
    def build(self):
        self.model, self.averaged = mlp(), mlp().requires_grad_(False)
        self.kept = {"val": {"losses": [], "rows": SumMetric(), "meter": SimpleNamespace(n=0)}}

    def validation_step(self, batch, batch_idx):
        kept = self.kept["val"]
        kept["losses"].append(float(F.cross_entropy(self.averaged(batch[0]), batch[1])))
        kept["rows"].update(len(batch[0]))
        kept["meter"].n += 1


def test_a_validation_step_that_a_sweep_runs_to_its_end_leaves_no_trace():
    plain = fit(ValidatesACopy).kept["val"]
    watched = fit(ValidatesACopy, CRTCallback(save_report=False)).kept["val"]
    assert watched.pop("rows").compute() == plain.pop("rows").compute()
    assert watched == plain


def test_a_second_branch_is_not_taken_for_a_margin():
    for seed in range(50):
        torch.manual_seed(seed)
        x, y, _ = planted(16, seed=seed)
        (call,) = calls_behind(F.cross_entropy(nn.Linear(D, K)(x) + mlp()(x), y), heads=True)
        assert not needs_head(call.logits, y, call.head)


class MarksZero(Pattern):
    classes, lr = 2, 0.08

    def build(self):
        self.model = mlp(1)

    def loss(self, score, y):
        share = score.sigmoid()
        return -torch.where(y == 0, 1 - share, share).log().mean()

    def step(self, batch):
        return self.loss(self(batch[0])[:, 0], batch[1])


def test_a_mask_of_class_zero_is_not_taken_for_the_labels():
    class WithTheLine(MarksZero):
        def step(self, batch):
            score = self(batch[0])[:, 0]
            return returning(self.loss(score, batch[1]), logits=score, labels=batch[1])

    assert '{"logits": logits, "labels": labels}' in first_error(MarksZero)
    check(WithTheLine)


def test_a_short_batch_is_read_without_a_new_plan(monkeypatch):
    monkeypatch.setattr(SimCLR, "epochs", 2)
    plans, plan = [], Planner._plan
    monkeypatch.setattr(Planner, "_plan", lambda *args: plans.append(1) or plan(*args))
    fit(SimCLR, CRTCallback(save_report=False, held_out=False))
    assert len(plans) == 1  # each one waits for the device
