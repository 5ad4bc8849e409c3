"""Train on digits with wrong labels, review the suspects by rule, fix them, and train again.

python examples/retrain.py
"""

from functools import partial

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback, Relabelled
from lightning_symnoise.functional import symmetric_noise
from lightning_symnoise.models import MLP, Classifier

pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 16
train_set = TensorDataset(pixels[:1400], symmetric_noise(digits[:1400], 0.3, seed=0))


def train(dataset, *callbacks):
    """The accuracy on the last 397 digits, of a network trained on ``dataset``."""
    L.seed_everything(0, verbose=False)
    optimizer = partial(torch.optim.Adam, lr=3e-3)
    model = Classifier(partial(MLP, in_features=64), num_classes=10, optimizer=optimizer)
    trainer = L.Trainer(
        max_epochs=60,
        accelerator="cpu",
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, DataLoader(dataset, batch_size=128, shuffle=True))
    return float((model(pixels[1400:]).argmax(1) == digits[1400:]).float().mean())


crt = CRTCallback(save_report=False)
before = train(train_set, crt)
report = crt.report()

# A rule stands in for a person: accept the most confident suggestions. The review page writes such
# a file.
rows = report.cut(score=0.95).rows
report.decide(rows, report.suggested[rows]).save_fixes("fixes.json")

# The decisions come first, and the default policy settles the other suspects.
fixed = Relabelled(train_set, report.with_fixes("fixes.json"))
after = train(fixed)
print(f"{fixed}\nTest accuracy: {before:.1%} on the noisy labels, {after:.1%} on the fixed ones")
