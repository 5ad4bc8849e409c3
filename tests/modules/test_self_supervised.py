"""Linear probes, online classifiers and pseudo-labels."""

import lightning as L
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from tests.modules.harness import (
    H,
    K,
    Pattern,
    body,
    check,
    first_error,
    hits,
    jitter,
    mlp,
    planted,
    returning,
)


class LinearProbe(Pattern):
    """lightly-ai/lightly, lightly/utils/benchmarking/linear_classifier.py"""

    lr = 0.1

    def build(self):
        self.model, self.classification_head = body(), nn.Linear(H, K)

    def item(self, x, y, index, train):
        return x, y, f"{index}.jpg"

    def forward(self, x):
        with torch.no_grad():
            features = self.model.forward(x)
        return self.classification_head(features)

    def step(self, batch):
        scores = self.forward(batch[0])
        self.log("top2", (scores.topk(2).indices == batch[1][:, None]).sum() / len(scores))
        return F.cross_entropy(scores, batch[1])

    def on_train_epoch_start(self):
        self.model.eval()


class FineTuner(Pattern):
    """Lightning-Universe/lightning-bolts, pl_bolts/models/self_supervised/ssl_finetuner.py"""

    lr = 0.1
    forward = nn.Module.forward

    def build(self):
        self.backbone, self.linear_layer = body(), nn.Sequential(nn.Dropout(0), nn.Linear(H, K))

    def step(self, batch):
        with torch.no_grad():
            features = self.backbone(batch[0])
        scores = self.linear_layer(features.view(len(features), -1))
        self.log("accuracy", hits(scores.softmax(-1), batch[1]))
        return F.cross_entropy(scores, batch[1])


class Online(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.classification_head = nn.Linear(H, K)

    def forward(self, features):
        return self.classification_head(features.detach())

    def loss(self, features, labels):
        return F.cross_entropy(self.forward(features), labels)


class SimCLR(Pattern):
    """lightly-ai/lightly, benchmarks/imagenet/resnet50/simclr.py

    Two views go through the network as one batch, and the contrastive loss is a cross-entropy too.
    """

    def build(self):
        self.model, self.projection_head, self.online_classifier = body(), nn.Linear(H, 6), Online()

    def item(self, x, y, index, train):
        return [jitter(x), jitter(x)] if train else x, y, f"{index}.jpg"

    def training_step(self, batch, batch_idx):
        views, labels, _ = batch
        features = self.forward(torch.cat(views))
        z = F.normalize(self.projection_head(features))
        alike = (z @ z.T / 0.1)[~torch.eye(len(z), dtype=torch.bool)].view(len(z), -1)
        rows = torch.arange(len(labels))
        contrast = F.cross_entropy(alike, torch.cat([rows + len(rows) - 1, rows]))
        return contrast + self.online_classifier.loss(features, labels.repeat(2))

    def validation_step(self, batch, batch_idx):
        return self.online_classifier.loss(self.forward(batch[0]), batch[1])


class BarlowTwins(Pattern):
    """vturrisi/solo-learn, solo/methods/base.py and barlow_twins.py: a pass for each view."""

    def build(self):
        self.encoder, self.classifier, self.projector = body(), nn.Linear(H, K), nn.Linear(H, 6)

    def item(self, x, y, index, train):
        return (index, [jitter(x), jitter(x)], y) if train else (x, y)

    def forward(self, x):
        features = self.encoder(x)
        return {"logits": self.classifier(features.detach()), "z": self.projector(features)}

    def training_step(self, batch, batch_idx):
        _, views, labels = batch
        said = [self(view) for view in views]
        one, other = (F.batch_norm(out["z"], None, None, training=True) for out in said)
        twins = (one.T @ other / len(labels) - torch.eye(6)).square().mean()
        return twins + sum(F.cross_entropy(out["logits"], labels) for out in said) / 2

    def validation_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch[0])["logits"], batch[1])
        return {"batch_size": len(batch[1]), "val_loss": loss}


class AlsoShares(nn.Sequential):
    def forward(self, x):
        return (scores := super().forward(x)), scores.softmax(1)


class FixMatch(Pattern):
    """inigoval/fixmatch, main/fixmatch.py: a labelled loader and an unlabelled one."""

    def build(self):
        self.model = AlsoShares(*mlp())

    def train_dataloader(self):
        views = [([jitter(x), jitter(3 * x) / 3], -1) for x in planted(480, seed=2).x]
        return {"l": self.loader("train"), "u": DataLoader(views, 100, shuffle=True)}

    def training_step(self, batch, batch_idx):
        (x, y), ((weak, strong), _) = batch["l"], batch["u"]
        scores, guessed, pressed = self.model(x)[0], self.model(weak)[1], self.model(strong)[0]
        sure, guesses = guessed.detach().max(1)
        each = F.cross_entropy(pressed, guesses, reduction="none")
        return F.cross_entropy(scores, y) + (each * (sure > 0.8)).mean()

    def validation_step(self, batch, batch_idx):
        scores, shares = self.model(batch[0])
        self.log("loss", F.cross_entropy(scores, batch[1]))
        return hits(shares, batch[1])


@pytest.mark.parametrize("pattern", [LinearProbe, FineTuner, SimCLR, BarlowTwins])
def test_unchanged(pattern):
    check(pattern)


class FixMatchWithIds(FixMatch):
    def item(self, x, y, index, train):
        return (x, y, index) if train else (x, y)

    def training_step(self, batch, batch_idx):
        loss = super().training_step({**batch, "l": batch["l"][:2]}, batch_idx)
        return returning(loss, ids=batch["l"][2])


def test_two_loaders_need_ids():
    assert '{"ids": ids}' in first_error(FixMatch)
    check(FixMatchWithIds)
