"""What the manual's snippets take for granted: a reader's model, data and files, all tiny.

The library's own names are not here, so a page that forgets an import fails.
"""

from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback
from tests.data import stand_ins, tiny_models
from tests.detectors import tiny_vlm
from tests.tasks import planted

ROWS, CLASSES, SHAPE = 60, ["cat", "dog", "fox"], (3, 4, 4)
# A folder with a model's name spares the download.
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "facebook/dinov2-base"
VISION_LANGUAGE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

TRUTH = torch.arange(ROWS) % 3
LABELS = (TRUTH + (torch.arange(ROWS) % 10 == 0)) % 3
IMAGES = torch.rand(ROWS, *SHAPE, generator=torch.Generator().manual_seed(0)) / 4
IMAGES[torch.arange(ROWS), TRUTH] += 0.75
FEATURES = IMAGES.flatten(1)
WORDS = np.random.default_rng(0).choice(tiny_models.WORDS, (ROWS, 8))
TEXTS = [" ".join([CLASSES[k], *words]) for k, words in zip(TRUTH, WORDS, strict=True)]


def network(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(FEATURES.shape[1], width))


class Model(L.LightningModule):
    def __init__(self, learning_rate: float = 0.05):
        super().__init__()
        self.net, self.learning_rate = network(10), learning_rate

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch, index):
        return F.cross_entropy(self(batch[0]), batch[1])

    validation_step = test_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.learning_rate)


class DataModule(L.LightningDataModule):
    def train_dataloader(self):
        return loader()


def loader():
    data = TensorDataset(IMAGES, LABELS)
    data.classes = CLASSES
    return DataLoader(data, batch_size=20)


def review(report):
    """Leave a fixes file, as the review page would."""
    report.decide([0], [None]).save_fixes("fixes.json")


def for_python(code):
    """The names for a page with this code. Its files go in the working folder."""
    if task := next((task for task in planted.TASKS if f'"{task}.html"' in code), None):
        return for_task(task)
    model, crt, rows = Model(), CRTCallback(save_report=False), loader()
    trainer = L.Trainer(callbacks=[crt])
    trainer.fit(model, rows)
    report = crt.report()
    review(report)
    report.save("seed0/symnoise/report.safetensors")
    for path in ("last.ckpt", "seed1/last.ckpt"):
        trainer.save_checkpoint(path)
    names = {
        "Model": Model,
        "model": Model(),
        "network": network,
        "num_classes": len(CLASSES),
        "features": FEATURES,
        "labels": LABELS,
        "true_labels": TRUTH,
        "probabilities": model(IMAGES)[:, : len(CLASSES)].softmax(1).detach(),
        "table": pd.DataFrame({"text": TEXTS}),
        "paths": save_images(),
        "train_set": rows.dataset,
        "loader": rows,
        "train_loader": rows,
        "val_loader": loader(),
        "test_loader": loader(),
        "crt": crt,
        "report": report,
        "ask_a_person": lambda row: int(TRUTH[row]),
    }
    if "NoiseGPT(" in code:
        tiny_vlm.save(VISION_LANGUAGE_MODEL)
    if "audit(paths" in code:
        tiny_models.image_model(Path(IMAGE_MODEL))
    if TEXT_MODEL in code or "audit(table.text" in code:
        tiny_models.text_model(Path(TEXT_MODEL))
        tokens = (TRUTH[:, None] + 5).expand(-1, 4)
        samples = [
            {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": label}
            for ids, label in zip(tokens, LABELS, strict=True)
        ]
        names["text_loader"] = DataLoader(samples, batch_size=20)
    return names


def for_task(task):
    data = planted.planted(task, ROWS).dataset
    data.classes = ["O", "B-LOC", "I-LOC", "B-PER"] if task == "tokens" else [*CLASSES, "owl"]
    return {"model": planted.Module(task), "train_set": data, "train_loader": DataLoader(data, 20)}


def for_commands(script):
    """Make those files that the script names, in the working folder."""
    names = [CLASSES[k] for k in LABELS]
    if "news.csv" in script:
        pd.DataFrame({"text": TEXTS, "label": names}).to_csv("news.csv", index=False)
        tiny_models.text_model(Path(TEXT_MODEL))
    if "audit images" in script:
        save_images()
        tiny_models.image_model(Path(IMAGE_MODEL))
    if "mine.npz" in script:
        np.savez("mine.npz", x=FEATURES, species=names)
    if "symnoise fit" in script:
        stand_ins.everything(Path("data"))
    if "my_project" in script:
        Path("my_project.py").write_text(f"from {__name__} import DataModule, Model\n")


def save_images():
    paths = [f"images/{CLASSES[k]}/{row}.png" for row, k in enumerate(LABELS)]
    for path, image in zip(paths, IMAGES, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((image.permute(1, 2, 0) * 255).byte().numpy()).save(path)
    return paths
