"""Tag images with the digits that they show, and find the tags that are missing or wrong.

python examples/multilabel.py
"""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback

L.seed_everything(0, verbose=False)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
chosen = torch.randint(len(digits), (1500, 3))
images = torch.cat(pixels.float().view(-1, 1, 8, 8)[chosen].unbind(1), -1) / 16
true_tags = F.one_hot(digits[chosen], 10).amax(1).float()

# One image in ten lacks a tag, and one in fifty has one too many.
tags, luck = true_tags.clone(), torch.rand(len(images))
tags[luck < 0.1, digits[chosen[luck < 0.1, 0]]] = 0
tags[luck > 0.98, torch.multinomial(1 - true_tags[luck > 0.98], 1)[:, 0]] = 1
train_set = TensorDataset(images, tags)
train_set.classes = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


class Tagger(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(1, 64, 8, stride=8), nn.ReLU(), nn.Conv2d(64, 10, 1))

    def forward(self, images):
        return self.net(images - 0.3).amax((2, 3))

    def training_step(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


crt = CRTCallback(save_report=False)
trainer = L.Trainer(max_epochs=15, callbacks=[crt], logger=False, enable_checkpointing=False)
trainer.fit(Tagger(), DataLoader(train_set, batch_size=100, shuffle=True))

report = crt.report()
report.to_html("multilabel.html")
wrong = (tags != true_tags).any(1)
print(f"{report}\n\n{report.findings().head()}\n")
print(f"The flags hold {int(wrong[report.flagged].sum())} of {int(wrong.sum())} planted errors.")
print("Review them in multilabel.html.")
