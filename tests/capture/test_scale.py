"""The scale of the logits decides nothing."""

import lightning as L
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback
from lightning_symnoise._capture.temperature import Temperature
from tests.runs import seed, trainer


class Cosines(L.LightningModule):
    def __init__(self, factor):
        super().__init__()
        self.net, self.centres = nn.Linear(20, 32), nn.Parameter(torch.randn(20, 32))
        self.factor = factor

    def training_step(self, batch, batch_idx):
        cosines = F.linear(F.normalize(self.net(batch[0])), F.normalize(self.centres))
        loss = F.cross_entropy(16 * (cosines - 0.2 * F.one_hot(batch[1], 20)), batch[1])
        return {"loss": loss, "symnoise": {"logits": self.factor * cosines}}

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


def test_any_multiple_of_the_logits_gives_the_same_verdict():
    seed()
    truth = torch.arange(2_000) % 20
    x = torch.randn(2_000, 20) + 5 * F.one_hot(truth)
    labels = torch.where(torch.rand(2_000) < 0.2, torch.randint(20, (2_000,)), truth)
    found = []
    for factor in (1 / 64, 1, 512):
        seed()
        crt = CRTCallback(save_report=False, max_features_mb=0)
        train, val = (TensorDataset(x[part], labels[part]) for part in torch.arange(2_000).chunk(2))
        loaders = DataLoader(train, 50, shuffle=True), DataLoader(val, 500)
        trainer(crt, max_epochs=8).fit(Cosines(factor), *loaders)
        found.append(torch.cat([crt.report(split=one).flagged for one in ("train", "val")]))
    wrong = labels != truth
    assert found[0].equal(found[1]) and found[1].equal(found[2])
    assert 2 * (found[1] & wrong).sum() / (found[1].sum() + wrong.sum()) > 0.95


@pytest.mark.parametrize("classes", [2, 10, 300])
def test_the_temperature_is_the_one_that_the_labels_were_drawn_at(classes):
    seed()
    logits = 2.5 * torch.randn(6_000, classes)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    labels[::7], logits[3] = -1, torch.nan
    temperature = Temperature()
    for part in torch.arange(6_000).chunk(6):
        scaled = temperature(logits[part] / 100, labels[part])
    assert float(scaled.norm() / logits[part].norm()) == pytest.approx(1, abs=0.15)
