"""Trains a pattern on clusters with planted label errors, and judges the reports."""

from typing import NamedTuple

import lightning as L
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from lightning_symnoise import CRTCallback, RecordingError
from tests.runs import trainer

D, H, K = 8, 16, 4


class Rows(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    true: torch.Tensor


def planted(n, classes=K, seed=0):
    """Clusters that lie apart, in which 15% of the labels are another class's."""
    generator = torch.Generator().manual_seed(seed)
    true = torch.randint(classes, (n,), generator=generator)
    x = 3 * torch.eye(D)[true] + 0.5 * torch.randn(n, D, generator=generator)
    shift = torch.randint(1, classes, (n,), generator=generator)
    wrong = torch.randperm(n, generator=generator) < 0.15 * n
    return Rows(x, (true + shift * wrong) % classes, true)


def body():
    return nn.Sequential(nn.Flatten(), nn.Linear(D, H), nn.ReLU())


def mlp(outputs=K):
    return nn.Sequential(*body(), nn.Linear(H, outputs))


def jitter(x):
    return x + 0.1 * torch.randn_like(x)


def hits(scores, labels):
    return (scores.argmax(-1) == labels).float().mean()


class Pattern(L.LightningModule):
    """Unless a pattern says otherwise, it has one network, and both steps call ``step``."""

    classes, epochs, lr, sizes = K, 6, 0.04, (240, 120)
    loading = running = ()
    refusal = None  # why there is no validation report, if there is none

    def __init__(self):
        super().__init__()
        self.splits = {
            "train": planted(self.sizes[0], self.classes),
            "val": planted(self.sizes[1], self.classes, seed=1),
        }
        self.build()

    def build(self):
        self.model = mlp(self.classes)

    def forward(self, x):
        return self.model(x)

    def item(self, x, y, index, train):
        return x, y

    def items(self, split):
        x, y, _ = self.splits[split]
        return [self.item(x[i], y[i], i, split == "train") for i in range(len(y))]

    def loader(self, split):
        options = {"batch_size": 50, "shuffle": split == "train", **dict(self.loading)}
        return DataLoader(self.items(split), **options)

    def train_dataloader(self):
        return self.loader("train")

    def val_dataloader(self):
        return self.loader("val")

    def training_step(self, batch, batch_idx):
        return self.step(batch)

    def validation_step(self, batch, batch_idx):
        return self.step(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.lr)

    def extra_callbacks(self):
        return []

    def answers(self, split, name):
        """The given and the true labels, by id."""
        return self.splits[split][1:]


def fit(pattern, *callbacks):
    torch.manual_seed(0)
    np.random.seed(0)
    module = pattern()
    options = {"max_epochs": module.epochs, "num_sanity_val_steps": 1, **dict(module.running)}
    options["check_val_every_n_epoch"] = module.epochs // 2
    trainer(*callbacks, *module.extra_callbacks(), **options).fit(module)
    return module


def judge(module, crt, split, name=None):
    report = crt.report(split=split)
    given, true = module.answers(split, name)
    ids = torch.as_tensor(report.ids)
    labelled = report.labels >= 0
    assert labelled.sum() == (given >= 0).sum()
    assert torch.equal(report.labels[labelled], given[ids][labelled])
    wrong = (given != true)[ids] & labelled
    f1 = 2 * (report.flagged & wrong).sum() / (report.flagged.sum() + wrong.sum())
    assert f1 >= 0.85
    return float(f1)


def check(pattern, *options):
    """One callback for each dict of options finds the planted errors."""
    options = options or [{}]
    callbacks = [CRTCallback(save_report=False, **one) for one in options]
    module = fit(pattern, *callbacks)
    for crt, one in zip(callbacks, options, strict=True):
        judge(module, crt, "train", one.get("name"))
        if pattern.refusal is None:
            judge(module, crt, "val", one.get("name"))
        else:
            with pytest.raises(RecordingError, match=pattern.refusal):
                crt.report(split="val")


def first_error(pattern):
    with pytest.raises(RecordingError) as error:
        fit(pattern, CRTCallback(save_report=False))
    return str(error.value)


def later_error(pattern):
    """For what only the second epoch shows. Training goes on, and the report is refused."""
    crt = CRTCallback(save_report=False)
    with pytest.warns(UserWarning, match="stopped recording") as caught:
        fit(pattern, crt)
    with pytest.raises(RecordingError, match="not recorded correctly"):
        crt.report()
    return " ".join(str(one.message) for one in caught)


def returning(loss, **keys):
    return {"loss": loss, "symnoise": keys}
