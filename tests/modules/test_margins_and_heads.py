"""Metric learning, and networks with several heads."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset

from lightning_symnoise import CRTCallback, RecordingError
from tests.modules.harness import (
    D,
    H,
    K,
    Pattern,
    body,
    check,
    first_error,
    fit,
    hits,
    jitter,
    planted,
    returning,
)


class AdaptiveMargin(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(H, K))
        self.register_buffer("usual", torch.ones(()))

    def forward(self, directions, norms, labels):
        cosines = directions.mm(F.normalize(self.kernel, dim=0)).clamp(-0.999, 0.999)
        self.usual = 0.9 * self.usual + 0.1 * norms.detach().mean()
        quality = (norms.detach() / self.usual - 1).clamp(-1, 1) / 3
        margin = torch.zeros_like(cosines).scatter_(1, labels[:, None], 0.4)
        angles = (cosines.acos() - margin * quality).clamp(0.001, 3.14)
        return 64 * (angles.cos() - margin * (1 + quality))


class Faces(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(*body(), nn.Linear(H, H), nn.BatchNorm1d(H, affine=False))

    def forward(self, x):
        embedding = self.embed(x)
        norms = embedding.norm(dim=1, keepdim=True)
        return embedding / norms, norms


class AdaFace(Pattern):
    """mk-minchul/AdaFace, train_val.py and head.py: validation compares pairs, with no classes."""

    refusal = "logits from before it were not seen"

    def build(self):
        self.model, self.head = Faces(), AdaptiveMargin()

    def item(self, x, y, index, train):
        return (x, y) if train else (x, index // 2 % 2, index // 60, index)

    def forward(self, x, labels):
        directions, norms = self.model(x)
        return self.head(directions, norms, labels), norms, directions, labels

    def training_step(self, batch, batch_idx):
        scores, *_, labels = self.forward(*batch)
        return F.cross_entropy(scores, labels)

    def validation_step(self, batch, batch_idx):
        views = [self.model(x)[0] for x in (batch[0], jitter(batch[0]))]
        return {"output": F.normalize(sum(views)), "target": batch[1]}


class TwoLabels(Pattern):
    """Each row also has a coarse label, with errors of its own."""

    def second(self, split):
        true = self.splits[split].true // 2
        other = planted(len(true), 2, seed=7)
        return true ^ other.y ^ other.true, true

    def items(self, split):
        x, y, _ = self.splits[split]
        return [
            self.item(*one) for one in zip(x, y, self.second(split)[0], range(len(y)), strict=True)
        ]

    def answers(self, split, name):
        return self.second(split) if name == self.coarse else super().answers(split, name)


class SubCentres(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2 * classes, H))

    def forward(self, features):
        cosines = F.linear(F.normalize(features), F.normalize(self.weight))
        return cosines.view(len(features), -1, 2).max(2).values


class Arc(nn.Module):
    def forward(self, cosines, labels):
        widened = (cosines.clamp(-0.999, 0.999).acos() + 0.3).cos()
        own = F.one_hot(labels, cosines.shape[1]).float()
        return 20 * (own * widened + (1 - own) * cosines)


class HappyWhale(TwoLabels):
    """knshnb/kaggle-happywhale-1st-place, src/train.py: validation averages two views."""

    coarse = "label_species"

    def build(self):
        self.backbone, self.neck, self.margin = nn.Linear(D, H), nn.BatchNorm1d(H), Arc()
        self.head_id, self.head_species = SubCentres(K), SubCentres(2)

    def item(self, x, y, coarse, index):
        return {"original_index": index, "image": x, "label": y, "label_species": coarse}

    def forward(self, x):
        features = self.neck(self.backbone(x))
        return self.head_id(features), self.head_species(features)

    def training_step(self, batch, batch_idx):
        pairs = zip(self(batch["image"]), (batch["label"], batch["label_species"]), strict=True)
        return sum(F.cross_entropy(self.margin(cosines, y), y) for cosines, y in pairs) / 2

    def validation_step(self, batch, batch_idx):
        one, other = self(batch["image"]), self(jitter(batch["image"]))
        self.log("id", hits((one[0] + other[0]) / 2, batch["label"]))
        self.log("species", hits((one[1] + other[1]) / 2, batch["label_species"]))


class Shards(IterableDataset):
    def __init__(self, items, shuffle):
        self.items, self.shuffle = items, shuffle

    def __iter__(self):
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.items))
        return (self.items[i] for i in order)


class GeoEstimation(TwoLabels):
    """TIBHannover/GeoEstimation, classification/train_base.py: lists of heads, and a stream."""

    coarse = "classifier.0"

    def build(self):
        self.model, self.classifier = body(), nn.ModuleList([nn.Linear(H, 2), nn.Linear(H, K)])

    def item(self, x, y, coarse, index):
        return x, [int(coarse), int(y)]

    def loader(self, split):
        return DataLoader(Shards(self.items(split), split == "train"), batch_size=50)

    def forward(self, x):
        features = self.model(x)
        return [head(features) for head in self.classifier]

    def step(self, batch):
        return {"loss": sum(map(F.cross_entropy, self(batch[0]), batch[1]))}


def test_a_margin_needs_no_change():
    check(AdaFace)


def test_two_heads_need_two_callbacks():
    line = 'callbacks=[CRTCallback(name="label"), CRTCallback(name="label_species")]'
    assert line in first_error(HappyWhale)
    check(HappyWhale, {"name": "label"}, {"name": "label_species"})


def test_validation_labels_beyond_the_head_are_refused():
    class NewAnimals(HappyWhale):
        epochs = 2

        def build(self):
            super().build()
            self.splits["val"].y[:5] = K

    fit(NewAnimals, crt := CRTCallback(save_report=False, name="label"))
    with pytest.raises(RecordingError, match="-100 if unlabelled"):
        crt.report(split="val")


class GeoEstimationWithIds(GeoEstimation):
    def item(self, x, y, coarse, index):
        return *super().item(x, y, coarse, index), index

    def step(self, batch):
        return returning(super().step(batch)["loss"], ids=batch[2])


def test_the_first_error_names_all_that_two_heads_on_a_stream_need():
    error = first_error(GeoEstimation)
    assert '[CRTCallback(name="classifier.0"), CRTCallback(name="classifier.1")]' in error
    assert '{"ids": ids}' in error
    check(GeoEstimationWithIds, {"name": "classifier.0"}, {"name": "classifier.1"})
