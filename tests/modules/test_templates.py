"""Project templates and Lightning's own examples."""

import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from torch import nn
from torch.nn import functional as F
from torchmetrics import Accuracy

from tests.modules.harness import D, H, K, Pattern, body, check, hits, jitter, mlp


class HydraTemplate(Pattern):
    """ashleve/lightning-hydra-template, src/models/mnist_module.py"""

    def build(self):
        self.model, self.criterion = mlp(), nn.CrossEntropyLoss()
        self.accuracy = Accuracy("multiclass", num_classes=K)

    def step(self, batch):
        scores = self.forward(batch[0])
        guesses = scores.argmax(1)
        self.log("accuracy", self.accuracy(guesses, batch[1]))
        return {"loss": self.criterion(scores, batch[1]), "preds": guesses, "targets": batch[1]}


class Thaw(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.features)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 2:
            self.unfreeze_and_add_param_group(module.features, optimizer)


class FineTuning(Pattern):
    """Lightning-AI/pytorch-lightning,
    examples/pytorch/domain_templates/computer_vision_fine_tuning.py"""

    classes = 2

    def build(self):
        self.features, self.fc = body(), nn.Sequential(nn.Linear(H, 8), nn.Linear(8, 1))

    def forward(self, x):
        return self.fc(self.features(x))

    def step(self, batch):
        score, target = self.forward(batch[0]), batch[1][:, None].type_as(batch[0])
        self.log("accuracy", (score.sigmoid().round() == target).float().mean())
        return F.binary_cross_entropy_with_logits(input=score, target=target)

    def configure_optimizers(self):
        return torch.optim.Adam(self.fc.parameters(), lr=self.lr)

    def extra_callbacks(self):
        return [Thaw()]


class LogisticRegression(Pattern):
    """Lightning-Universe/lightning-bolts, pl_bolts/models/regression/logistic_regression.py"""

    lr = 0.1

    def build(self):
        self.model = nn.Linear(D, K)

    def item(self, x, y, index, train):
        return x.view(2, 4), y

    def training_step(self, batch, batch_idx):
        x, y = batch
        total = F.cross_entropy(self(x.flatten(1)), y, reduction="sum")
        total += 0.01 * self.model.weight.abs().sum()
        total /= len(x)
        return {"loss": total, "log": {"loss": total}}

    def validation_step(self, batch, batch_idx):
        scores = self(batch[0].flatten(1))
        return {"acc": hits(scores, batch[1]), "val_loss": F.cross_entropy(scores, batch[1])}


class AccuracyOnly(Pattern):
    """huyvnphan/PyTorch_CIFAR10, module.py: no forward, and no loss in validation."""

    forward = nn.Module.forward

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self.model(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", (self.model(batch[0]).max(1)[1] == batch[1]).float().mean())


class LogSoftmax(Pattern):
    """Lightning-AI/tutorials, lightning_examples/cifar10-baseline/baseline.py"""

    def forward(self, x):
        return self.model(x).log_softmax(1)

    def step(self, batch):
        return F.nll_loss(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("loss", self.step(batch))


class Augment(nn.Module):
    @torch.no_grad()
    def forward(self, x):
        return jitter(x)


class Kornia(Pattern):
    """Lightning-AI/tutorials, lightning_examples/augmentation_kornia/augmentation.py

    It gives probabilities to cross_entropy, from a network with more outputs than classes.
    """

    loading = (("shuffle", False),)

    def build(self):
        self.model, self.transform = mlp(3 * K), Augment()

    def forward(self, x):
        return self.model(x).softmax(1)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(self.transform(batch[0])), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("loss", F.cross_entropy(self(batch[0]), batch[1]))


@pytest.mark.parametrize(
    "pattern", [HydraTemplate, FineTuning, LogisticRegression, AccuracyOnly, LogSoftmax, Kornia]
)
def test_unchanged(pattern):
    check(pattern)
