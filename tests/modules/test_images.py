"""Remote sensing, timm and Kaggle recipes, slides and video."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from tests.modules.harness import D, H, K, Pattern, check, first_error, hits, jitter, returning


class TorchGeo(Pattern):
    """microsoft/torchgeo, torchgeo/trainers/classification.py, with its focal loss.

    That is a sum of binary losses, one for each class. Validation adds to the batch.
    """

    def item(self, x, y, index, train):
        return {"image": x.view(2, 2, 2), "label": y}

    def loss(self, scores, labels):
        total = 0
        for k in range(K):
            each = F.binary_cross_entropy_with_logits(
                scores[:, k], (labels == k).float(), reduction="none"
            )
            weight = (1 - (-each).exp()) ** 2
            total = total + (weight * each).mean() / weight.sum()
        return total

    def training_step(self, *args):
        return self.loss(self(args[0]["image"]), args[0]["label"])

    def validation_step(self, *args):
        batch = args[0]
        scores = self(batch["image"])
        self.log("loss", self.loss(scores, batch["label"]))
        batch["prediction"] = scores.argmax(1)


class TimmMixup(Pattern):
    """bwconrad/vit-finetune, src/model.py: timm's mixup or CutMix, in place, with smoothing."""

    def loss(self, x, soft):
        scores = self(x)
        self.log("accuracy", hits(scores, soft.argmax(1)))
        return -(soft * scores.log_softmax(-1)).sum(-1).mean()

    def training_step(self, batch, batch_idx):
        x, y = batch
        share = np.random.beta(0.8, 0.8)
        if np.random.rand() < 0.5:
            x.copy_(share * x + (1 - share) * x.flip(0))
        else:
            cut = torch.randperm(D)[: round((1 - share) * D)]
            x[:, cut] = x.flip(0)[:, cut]
        smooth = 0.9 * F.one_hot(y, K) + 0.1 / K
        return self.loss(x, share * smooth + (1 - share) * smooth.flip(0))

    def validation_step(self, batch, batch_idx):
        return self.loss(batch[0], F.one_hot(batch[1], K).float())


class Uncertainty(Pattern):
    """ENSTA-U2IS-AI/torch-uncertainty, torch_uncertainty/routines/classification.py, with mixup."""

    def forward(self, x):
        return self.model.forward(x)

    def training_step(self, batch, batch_idx):
        x, y = batch[0], F.one_hot(batch[1], K).float()
        share, other = np.random.beta(0.4, 0.4), torch.randperm(len(x))
        scores = self.forward(x[other].lerp(x, share))
        return nn.CrossEntropyLoss()(scores, y[other].lerp(y, share))

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", hits(self.forward(batch[0]).softmax(-1), batch[1]))


class BiTempered(nn.Module):
    """Amid et al. (2019), with temperatures 0.8 and 1.2. It never calls softmax."""

    def forward(self, scores, labels):
        target = torch.full_like(scores, 0.02).scatter_(1, labels.data[:, None], 0.94)
        start = shifted = scores - scores.amax(1, keepdim=True)
        for _ in range(3):
            shifted = start * ((1 - 0.2 * shifted) ** -5).sum(1, keepdim=True) ** -0.2
        p = (1 - 0.2 * shifted) ** -5
        p = p / p.sum(1, keepdim=True)
        return (5 * target * (target**0.2 - p**0.2) - (target**1.2 - p**1.2) / 1.2).sum(1).mean()


class Cassava(Pattern):
    """felixglush/kaggle-cassava-disease-classification, lightning_objects.py, loss_functions.py"""

    def build(self):
        super().build()
        self.criterion = BiTempered()

    def step(self, batch):
        return self.criterion(self.model(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        return {"val_loss": self.step(batch)}


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.patch, self.out = nn.Linear(D, H), nn.Linear(H, K)

    def forward(self, **inputs):
        scores = self.out(self.patch(inputs["data"]).relu().mean(1))
        return {"logits": scores, "Y_prob": scores.softmax(1), "Y_hat": scores.argmax(1)}


class Slides(Pattern):
    """szc19990412/TransMIL, models/model_interface.py: one bag of patches to a batch."""

    loading, sizes, epochs, lr = (("batch_size", 1),), (60, 40), 4, 0.01
    forward = nn.Module.forward

    def build(self):
        self.model = Bag()

    def item(self, x, y, index, train):
        return jitter(x.repeat(2 + index % 5, 1)), int(y)

    def training_step(self, batch, batch_idx):
        said = self.model(data=batch[0], label=batch[1])
        return {"loss": F.cross_entropy(said["logits"], batch[1])}

    def validation_step(self, batch, batch_idx):
        return {**self.model(data=batch[0], label=batch[1]), "label": batch[1]}


class NextClip(Dataset):
    """It has a length, but gives the next clip of a shuffled stream whatever the index."""

    def __init__(self, clips):
        self.clips, self.left = clips, []

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        self.left = self.left or torch.randperm(len(self)).tolist()
        return self.clips[self.left.pop()]


class Video(Pattern):
    """facebookresearch/pytorchvideo, tutorials/video_classification_example/train.py"""

    def item(self, x, y, index, train):
        return {"video": x, "label": int(y), "video_index": index, "clip_index": 0}

    def loader(self, split):
        return DataLoader(NextClip(self.items(split)), batch_size=50)

    def step(self, batch):
        return F.cross_entropy(self.model(batch["video"]), batch["label"])


@pytest.mark.parametrize("pattern", [TorchGeo, TimmMixup, Uncertainty, Cassava, Slides])
def test_unchanged(pattern):
    check(pattern)


class VideoWithIds(Video):
    def step(self, batch):
        return returning(super().step(batch), ids=batch["video_index"])


def test_a_dataset_that_ignores_its_index_needs_ids():
    error = first_error(Video)
    assert "NextClip.__getitem__ ignores its index" in error
    assert '{"ids": ids}' in error
    check(VideoWithIds)
