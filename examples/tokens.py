"""Tag the names in sentences, and find those that were missed or given the wrong type.

python examples/tokens.py
"""

import random

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from lightning_symnoise import CRTCallback, Relabelled

L.seed_everything(0, verbose=False)
TAGS = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]
NAMES = {
    "PER": ["Ada Okafor", "Mei Tanaka", "Jonas Berg", "Priya", "Omar Haddad", "Florence"],
    "ORG": ["Northwind", "Harbour Bank", "Blue Fern Press", "Kestrel Air", "Berg Motors"],
    "LOC": ["Lisbon", "New Delhi", "Cape Town", "Florence", "Oslo", "Buenos Aires"],
}
PATTERNS = [
    "PER left ORG last spring and moved to LOC .",
    "On Monday , ORG opened an office in LOC , said PER .",
    "PER will meet PER in LOC next week .",
    "Shares of ORG fell after it lost a case against ORG .",
    "The night train from LOC to LOC was late again .",
]


def make_sentence(spoil):
    """With ``spoil``, one name has another type or none."""
    pattern, words, tags = random.choice(PATTERNS).split(), [], []
    spoilt = random.choice([place for place, word in enumerate(pattern) if word in NAMES])
    for place, kind in enumerate(pattern):
        name = random.choice(NAMES.get(kind, [kind])).split()
        if spoil and place == spoilt:
            kind = random.choice([other for other in (*NAMES, None) if other != kind])
        words += name
        tags += [f"{'BI'[k > 0]}-{kind}" if kind in NAMES else "O" for k in range(len(name))]
    return words, [TAGS.index(tag) for tag in tags]


class Sentences(Dataset):
    """The page takes its words from the field "tokens", and the tags' names from ``classes``."""

    classes = TAGS

    def __init__(self, sentences):
        self.sentences = sentences
        words = sorted({word for words, _ in sentences for word in words})
        self.vocabulary = {word: number for number, word in enumerate(words, 1)}

    def __len__(self):
        return len(self.sentences)

    def __getitem__(self, row):
        words, tags = self.sentences[row]
        return {"tokens": words, "input_ids": [self.vocabulary[w] for w in words], "labels": tags}


def collate(items):
    return {
        key: pad_sequence([torch.tensor(item[key]) for item in items], True, padding)
        for key, padding in (("input_ids", 0), ("labels", -100))
    }


class Tagger(L.LightningModule):
    def __init__(self, words):
        super().__init__()
        self.embed, self.mix = nn.Embedding(words + 1, 16), nn.Conv1d(16, 32, 3, padding=1)
        self.head = nn.Linear(32, len(TAGS))

    def forward(self, input_ids):
        return self.head(self.mix(self.embed(input_ids).mT).mT.relu())

    def training_step(self, batch):
        return F.cross_entropy(self(batch["input_ids"]).flatten(0, 1), batch["labels"].flatten())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


wrong = torch.rand(800) < 0.1
train_set = Sentences([make_sentence(spoil) for spoil in wrong])
loader = DataLoader(train_set, batch_size=50, shuffle=True, collate_fn=collate)

crt = CRTCallback(save_report=False)
trainer = L.Trainer(max_epochs=6, callbacks=[crt], logger=False, enable_checkpointing=False)
trainer.fit(Tagger(len(train_set.vocabulary)), loader)

report = crt.report()
report.to_html("tokens.html")
print(f"{report}\n\n{report.findings().head()}\n")
print(f"The flags hold {int(wrong[report.flagged].sum())} of {int(wrong.sum())} planted errors.")

# With the page's download, this is Relabelled(train_set, report.with_fixes(path)).
fixed = Relabelled(train_set, report)
print(f"Review them in tokens.html, or train on {fixed}.")
