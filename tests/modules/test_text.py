"""Hugging Face fine-tuning."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, RandomSampler

from tests.modules.harness import D, H, K, Pattern, check, hits

SMALL = {
    "hidden_size": H,
    "intermediate_size": H,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_labels": K,
    "initializer_range": 0.2,
}


def words(x):
    """A word of its own for each feature that is high, and a common word for the others."""
    return 1 + (torch.arange(D) + 1) * (x > 1.5)


class Glue(Pattern):
    """Lightning-AI/tutorials, lightning_examples/text-transformers/text-transformers.py"""

    loading, lr, epochs = (("shuffle", False),), 0.015, 8

    def build(self):
        config = transformers.BertConfig(vocab_size=2 * D + 1, **SMALL)
        self.model = transformers.BertForSequenceClassification(config)

    def item(self, x, y, index, train):
        ids = words(x)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": y}

    def forward(self, **inputs):
        return self.model(**inputs)

    def training_step(self, batch, batch_idx):
        return self(**batch)[0]

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        said = self(**batch)
        return {"loss": said[0], "preds": said[1].argmax(1), "labels": batch["labels"]}


def encode(items):
    images, labels = zip(*items, strict=True)
    return transformers.BatchFeature(
        {"pixel_values": torch.stack(images).view(-1, 2, 2, 2), "labels": torch.stack(labels)}
    )


class HuggingPics(Pattern):
    """nateraw/huggingpics, huggingpics/classifier.py: forward is the network's own."""

    loading, lr = (("collate_fn", encode),), 0.02

    def build(self):
        config = transformers.ViTConfig(image_size=2, patch_size=2, num_channels=2, **SMALL)
        self.model = transformers.ViTForImageClassification(config)
        self.forward = self.model.forward

    def step(self, batch):
        return self(**batch).loss


class Sentences(Pattern):
    """ricardorei/lightning-text-classification, classifier.py: the module tokenises records."""

    def build(self):
        self.encoder = nn.Embedding(2 * D + 1, H, padding_idx=0)
        self.classification_head = nn.Sequential(nn.Linear(H, H), nn.Tanh(), nn.Linear(H, K))

    def item(self, x, y, index, train):
        text = " ".join(map(str, words(x)[: K + index % 4].tolist()))
        return {"text": text, "label": "abcd"[y]}

    def prepare(self, records):
        texts = [torch.tensor([int(word) for word in one["text"].split()]) for one in records]
        lengths = torch.tensor([len(text) for text in texts])
        labels = torch.tensor(["abcd".index(one["label"]) for one in records])
        return {"tokens": pad_sequence(texts, True), "lengths": lengths}, {"labels": labels}

    def loader(self, split):
        records = self.items(split)
        sampler = RandomSampler(records) if split == "train" else None
        return DataLoader(records, 50, sampler=sampler, collate_fn=self.prepare)

    def forward(self, tokens, lengths):
        return {"logits": self.classification_head(self.encoder(tokens).sum(1) / lengths[:, None])}

    def step(self, batch):
        scores, labels = self.forward(**batch[0])["logits"], batch[1]["labels"]
        return {"loss": F.cross_entropy(scores, labels), "accuracy": hits(scores, labels)}


@pytest.mark.parametrize("pattern", [Glue, HuggingPics, Sentences])
def test_unchanged(pattern):
    check(pattern)
