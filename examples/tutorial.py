# %% [markdown]
# # Find wrong labels in CIFAR-10N, and retrain without them
#
# In CIFAR-10N (Wei et al., 2022; CC BY-NC 4.0), crowd workers labelled the images of CIFAR-10
# (Krizhevsky, 2009) afresh, and made real mistakes. We train on their labels, find the mistakes
# with one callback, and train again.
#
# Install with `pip install '.[embed]'` in your clone. Then run `python examples/tutorial.py`, or
# go cell by cell in an editor that knows `# %%`. A CPU is enough. The first run downloads the
# dataset into `data/`, and a pretrained encoder.

# %%
from pathlib import Path

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm.auto import tqdm
from transformers import AutoModel

from lightning_symnoise import CRTCallback, Relabelled
from lightning_symnoise.data import CIFAR10NDataModule

# %% [markdown]
# ## Load the data
#
# We take a part of the dataset, to be quick. Each training image has one worker's label, and the
# test images have CIFAR-10's own.

# %%
data = CIFAR10NDataModule("data", labels="random1")
images, labels = data.train_set[:5000]
test_images, test_labels = data.test_dataloader().dataset[:2000]

# %% [markdown]
# A network that learns from pixels is slow on a CPU, so a frozen DINOv2 turns each image into
# features first. This cell takes a few minutes, and the rest take seconds. The callback doesn't
# need this step: it also works on a model that you train end to end.

# %%
encoder = AutoModel.from_pretrained("facebook/dinov2-small")
mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


@torch.no_grad()
def embed(images):
    features = []
    for batch in tqdm(images.split(100), "Embedding"):
        enlarged = nn.functional.interpolate(batch, size=112, mode="bicubic")
        features.append(encoder((enlarged - mean) / std).pooler_output)
    return torch.cat(features)


features, test_features = embed(images), embed(test_images)
spread, centre = torch.std_mean(features, dim=0)
train_set = TensorDataset((features - centre) / spread, labels)
test_set = TensorDataset((test_features - centre) / spread, test_labels)

# %% [markdown]
# ## Write an ordinary LightningModule
#
# Nothing here knows about wrong labels.


# %%
class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(features.shape[1], 128), nn.ReLU(), nn.Linear(128, len(data.classes))
        )

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        inputs, targets = batch
        return nn.functional.cross_entropy(self(inputs), targets)

    def test_step(self, batch):
        inputs, targets = batch
        self.log("accuracy", (self(inputs).argmax(1) == targets).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


def train_and_test(dataset, callbacks=None):
    """The test accuracy of a new model that is trained on ``dataset``."""
    L.seed_everything(0)
    model = Classifier()
    trainer = L.Trainer(
        max_epochs=20, callbacks=callbacks, accelerator="cpu", enable_checkpointing=False
    )
    trainer.fit(model, DataLoader(dataset, batch_size=128, shuffle=True))
    return trainer.test(model, DataLoader(test_set, batch_size=500), verbose=False)[0]["accuracy"]


# %% [markdown]
# ## Train with the callback
#
# A network learns the classes before it memorises the wrong labels. `CRTCallback` watches that
# happen, and changes nothing in the training. Its summary says how many labels look wrong, which
# classes are confused, and any reason to doubt the result.

# %%
crt = CRTCallback(class_names=data.classes)
before = train_and_test(train_set, callbacks=[crt])

report = crt.report()
print(report)

# %% [markdown]
# ## Review the suspects
#
# Open `report.html` in a browser. It shows each suspect with its label and a suggested class:
# press A to accept the suggestion, or R to keep the label. Then press **Download fixes**, and put
# `fixes.json` beside the page. You can settle as few as you like, or none.

# %%
page = report.to_html("report.html", samples=images)  # show the images, not their features

# %% [markdown]
# ## Retrain
#
# `Relabelled` wraps the dataset and leaves the original as it is. Your decisions come first. Of
# the other suspects, it relabels the clear cases and drops the doubtful ones.

# %%
if Path("fixes.json").exists():
    report = report.with_fixes("fixes.json")

fixed = Relabelled(train_set, report)
after = train_and_test(fixed)

print(fixed)
print(f"Test accuracy: {before:.1%} with the workers' labels, {after:.1%} with the fixed ones")

# %% [markdown]
# Both figures are from the last epoch, when the first model has memorised its wrong labels. Early
# stopping would win back much of the gap, but would not tell you which labels to fix.
#
# ## Check the report
#
# Here, unlike with your own data, the true labels are known. Nothing above has used them.

# %%
wrong = labels != data.true_labels[: len(labels)]
found = wrong & report.flagged
print(f"Wrong labels: {wrong.sum()}. Flagged: {report.flagged.sum()}. Both: {found.sum()}.")
