"""Predict the rent of flats, and find the rents that were entered wrongly.

python examples/regression.py
"""

import lightning as L
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, Relabelled

L.seed_everything(0, verbose=False)
ROWS = 1000
area, distance = 25 + 100 * torch.rand(ROWS), 15 * torch.rand(ROWS)
year = torch.randint(1920, 2025, (ROWS,))
flats = pd.DataFrame({"area (m²)": area.round(), "km to centre": distance.round(), "built": year})
true_rents = 200 + area * (18 - 0.6 * distance) + 2 * (year - 1920)
true_rents = (true_rents * (1 + 0.04 * torch.randn(ROWS))).round()

# Some rents are a week's, and some a quarter's, in place of a month's.
luck = torch.rand(ROWS)
rents = (true_rents * torch.where(luck < 0.04, 12 / 52, torch.where(luck > 0.98, 3, 1))).round()
features = torch.tensor(((flats - flats.mean()) / flats.std()).to_numpy("float32"))
train_set = TensorDataset(features, rents)


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, features):
        return self.net(features)[:, 0]

    def training_step(self, batch):
        return F.huber_loss(self(batch[0]), batch[1] / 1000, delta=0.1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.02)


crt = CRTCallback(save_report=False, class_names=["rent"])
trainer = L.Trainer(max_epochs=15, callbacks=[crt], logger=False, enable_checkpointing=False)
trainer.fit(Regressor(), DataLoader(train_set, batch_size=50, shuffle=True))

report = crt.report()
report.to_html("regression.html", samples=flats)
wrong = rents != true_rents
print(f"{report}\n\n{report.findings().head()}\n")
print(f"The flags hold {int(wrong[report.flagged].sum())} of {int(wrong.sum())} planted errors.")

# With the page's download, this is Relabelled(train_set, report.with_fixes(path)).
fixed = Relabelled(train_set, report)
print(f"Review them in regression.html, or train on {fixed}.")
