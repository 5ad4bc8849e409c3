"""Tag images with the digits that they show, and find the tags that are missing or wrong.

python examples/multilabel.py
"""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, Relabelled

L.seed_everything(0, verbose=False)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
chosen = torch.randint(len(digits), (1000, 3))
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
        self.net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, images):
        patches = torch.stack(images.split(8, -1), 1).flatten(2)
        return self.net(patches - 0.3).amax(1)

    def training_step(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.03)


crt = CRTCallback(save_report=False)
trainer = L.Trainer(max_epochs=12, callbacks=[crt], logger=False, enable_checkpointing=False)
trainer.fit(Tagger(), DataLoader(train_set, batch_size=50, shuffle=True))

report = crt.report()
report.to_html("multilabel.html")
wrong = (tags != true_tags).any(1)
print(f"{report}\n\n{report.findings().head()}\n")
print(f"The flags hold {int(wrong[report.flagged].sum())} of {int(wrong.sum())} planted errors.")

# With the page's download, this is Relabelled(train_set, report.with_fixes(path)).
fixed = Relabelled(train_set, report)
print(f"Review them in multilabel.html, or train on {fixed}.")
