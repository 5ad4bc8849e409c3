"""Segment ponds and roofs, and find the masks that miss one or give it the other class.

python examples/pixels.py
"""

import lightning as L
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, Relabelled

L.seed_everything(0, verbose=False)
ROWS, SIDE = 240, 48
COLOURS = torch.tensor([[0.35, 0.5, 0.3], [0.2, 0.35, 0.6], [0.65, 0.35, 0.3]])


def shapes(norm):
    """For each image, a disc (2) or a square (infinity) of a random size at a random place."""
    grid = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).view(SIDE, SIDE, 2)
    distances = (grid - 8 - (SIDE - 16) * torch.rand(ROWS, 1, 1, 2)).norm(norm, -1)
    return distances < 6 + 4 * torch.rand(ROWS, 1, 1)


true_masks = shapes(torch.inf).long().mul(2).masked_fill(shapes(2), 1)
images = (COLOURS[true_masks].movedim(-1, 1) + 0.06 * torch.randn(ROWS, 3, SIDE, SIDE)).clamp(0, 1)

# One pond in twenty is left out, and as many are marked as roofs.
luck, ponds = torch.rand(ROWS, 1, 1), true_masks == 1
masks = true_masks.masked_fill(ponds & (luck < 0.05), 0).masked_fill(ponds & (luck > 0.95), 2)
train_set = TensorDataset(images, masks)
train_set.classes = ["grass", "pond", "roof"]


class Segmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))

    def forward(self, images):
        return self.net(5 * (images - 0.4))

    def training_step(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


crt = CRTCallback(save_report=False)
trainer = L.Trainer(max_epochs=6, callbacks=[crt], logger=False, enable_checkpointing=False)
trainer.fit(Segmenter(), DataLoader(train_set, batch_size=16, shuffle=True))

report = crt.report()
report.to_html("pixels.html")
wrong = (masks != true_masks).flatten(1).any(1)
print(f"{report}\n\n{report.findings().head()}\n")
print(f"The flags hold {int(wrong[report.flagged].sum())} of {int(wrong.sum())} planted errors.")

# With the page's download, this is Relabelled(train_set, report.with_fixes(path)).
fixed = Relabelled(train_set, report)
print(f"Review them in pixels.html, or train on {fixed}.")
