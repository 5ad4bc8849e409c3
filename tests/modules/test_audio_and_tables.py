"""Sound events, acoustic scenes, tables and single cells."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler

from tests.modules.harness import D, H, K, Pattern, body, check, later_error, mlp, returning


class Spectrogram(nn.Module):
    def forward(self, wave):
        return (wave.square() + 1e-5).log() / 2


def as_wave(x):
    return x.exp()[None]


class Embeds(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = body(), nn.Linear(H, K)

    def forward(self, x):
        embedding = self.body(x)
        return self.head(embedding), embedding


class PaSST(Pattern):
    """kkoutini/PaSST, ex_esc50.py: a spectrogram in the step, then mixup row by row.

    From the third epoch on, validation also runs a network with averaged weights.
    """

    running = (("reload_dataloaders_every_n_epochs", 1),)

    def build(self):
        self.mel, self.model = Spectrogram(), Embeds()
        self.averaged = deepcopy(self.model).requires_grad_(False)

    def on_train_epoch_end(self):
        for mean, weight in zip(self.averaged.parameters(), self.model.parameters(), strict=True):
            mean.lerp_(weight.detach(), 1 / max(1, self.current_epoch))

    def item(self, x, y, index, train):
        return as_wave(x), f"{index}.wav", y

    def training_step(self, batch, batch_idx):
        x, y = self.mel(batch[0]), batch[2]
        other, share = torch.randperm(len(y)), torch.tensor(np.random.beta(0.3, 0.3, len(y)))
        share = share.maximum(1 - share).float()
        scores, _ = self.forward(x[other].lerp(x, share[:, None, None]))
        own, theirs = (F.cross_entropy(scores, one, reduction="none") for one in (y, y[other]))
        return {"loss": theirs.lerp(own, share).mean()}

    def validation_step(self, batch, batch_idx):
        x, networks = self.mel(batch[0]), [self.model, self.averaged][: 1 + self.current_epoch // 2]
        return [F.cross_entropy(one(x)[0], batch[2], reduction="none").mean() for one in networks]


class Distillation(Pattern):
    """fschmid56/cpjku_dcase23, run_training.py: a teacher's logits and other codes in the batch."""

    def build(self):
        self.mel, self.model = Spectrogram(), mlp()

    def item(self, x, y, index, train):
        fields = as_wave(x), f"{index}.wav", y, index % 3, index % K
        return (*fields, x[:K].log_softmax(0)) if train else fields

    def forward(self, wave):
        return self.model(self.mel(wave))

    def training_step(self, batch, batch_idx):
        scores = self.model(self.mel(batch[0]))
        hard = F.cross_entropy(scores, batch[2], reduction="none").mean()
        soft = F.kl_div((scores / 2).log_softmax(-1), batch[5], reduction="none", log_target=True)
        return {"loss": 0.02 * hard + 3.92 * soft.mean(), "label_loss": hard}

    def validation_step(self, batch, batch_idx):
        each = F.cross_entropy(self.model(self.mel(batch[0])), batch[2], reduction="none")
        return {"val_loss": each.mean(), "n_pred": len(each)}


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.mel, self.frames = Spectrogram(), nn.Conv1d(D, K, 1)

    def forward(self, wave, share):
        x = self.mel(wave)
        if share is not None:
            x = x.flip(0).lerp(x, share[:, None, None])
        scores = self.frames(x.transpose(1, 2).expand(-1, -1, 3))
        return {"clip": scores.mean(2).sigmoid(), "frames": scores.sigmoid().transpose(1, 2)}


class SoundEvents(Pattern):
    """RetroCirce/HTS-Audio-Transformer, sed_model.py and data_generator.py, for Speech Commands.

    Targets are one-hot. The network mixes its inputs, and the targets stay as they are. The
    dataset shuffles itself after each epoch.
    """

    lr, epochs = 0.1, 12

    def build(self):
        self.model, self.queue = Frames(), self.items("train")

    def train_dataloader(self):
        return DataLoader(self.queue, batch_size=50)

    def on_train_epoch_end(self):
        np.random.shuffle(self.queue)

    def item(self, x, y, index, train):
        return {"name": index, "waveform": as_wave(x), "target": F.one_hot(y, K).float()}

    def forward(self, wave, share=None):
        return tuple(self.model(wave, share).values())

    def training_step(self, batch, batch_idx):
        share = torch.tensor(np.random.beta(0.5, 0.5, len(batch["target"]))).float()
        return F.binary_cross_entropy(self(batch["waveform"], share)[0], batch["target"])

    def validation_step(self, batch, batch_idx):
        return [self(batch["waveform"])[0], batch["target"]]


class Tabular(Pattern):
    """manujosephv/pytorch_tabular, src/pytorch_tabular/models/base_model.py"""

    def build(self):
        self.embedding, self.backbone, self.head = nn.Embedding(K, 1), body(), nn.Linear(H, K)

    def item(self, x, y, index, train):
        return {"target": y[None], "continuous": x[:-1], "categorical": torch.tensor([index % K])}

    def forward(self, batch):
        columns = batch["continuous"], self.embedding(batch["categorical"][:, 0])
        features = self.backbone(torch.cat(columns, 1))
        return {"logits": self.head(features), "backbone_features": features}

    def step(self, batch):
        scores = self(batch)["logits"]
        return F.cross_entropy(scores.squeeze(), batch["target"].squeeze()) + 0, scores

    def training_step(self, batch, batch_idx):
        return self.step(batch)[0]

    def validation_step(self, batch, batch_idx):
        return self.step(batch)[1], batch["target"]


class Cells:
    def __init__(self, rows):
        self.x, self.labels = rows.x.numpy(), rows.y.float().numpy()[:, None]

    def __len__(self):
        return len(self.x)

    def __getitem__(self, indices):
        return {"X": self.x[indices], "labels": self.labels[indices]}


class SingleCell(Pattern):
    """scverse/scvi-tools, scvi/train/_trainingplans.py: a column of labels, fetched by batch."""

    def loader(self, split):
        cells = Cells(self.splits[split])
        order = RandomSampler(cells) if split == "train" else SequentialSampler(cells)
        return DataLoader(cells, batch_size=None, sampler=BatchSampler(order, 50, False))

    def step(self, batch):
        return F.cross_entropy(self.forward(batch["X"]), batch["labels"].flatten().long())


@pytest.mark.parametrize("pattern", [PaSST, Distillation, Tabular, SingleCell])
def test_unchanged(pattern):
    check(pattern)


class SoundEventsWithIds(SoundEvents):
    def training_step(self, batch, batch_idx):
        return returning(super().training_step(batch, batch_idx), ids=batch["name"])


def test_a_dataset_that_shuffles_itself_needs_ids():
    assert '{"ids": ids}' in later_error(SoundEvents)
    check(SoundEventsWithIds)
