"""CRTCallback on two deep runs with crowd workers' labels: a CNN and a text encoder.

    python examples/benchmarks/deep.py DATA [--only cnn|text] [--cache FOLDER] [--rescore]

DATA holds cifar10.npz, cifar10_jpeg.npz, news.npz and news.csv. Each run's callback state is kept
in the cache folder, and --rescore decides again from it without training. The true labels are
read only to score the finished report.
"""

import argparse
import csv
import io
import time
from pathlib import Path

import lightning as L
import numpy as np
import torch
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from torch.utils.data import DataLoader, Dataset

from lightning_symnoise import CRTCallback, NoiseReport
from lightning_symnoise.models import CNN, Classifier

PICTURES, CNN_EPOCHS = 12_000, 20
TEXTS, TEXT_EPOCHS = 1_500, 3
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class AugmentedPictures(Dataset):
    """Random crops from a border of 4 pixels, and random flips."""

    def __init__(self, pictures, labels):
        self.pictures = torch.nn.functional.pad(pictures, (4, 4, 4, 4), value=128)
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        top, left, flip = torch.randint(18, (3,)).tolist()
        crop = self.pictures[index, :, top % 9 : top % 9 + 32, left % 9 : left % 9 + 32]
        return (crop.flip(2) if flip % 2 else crop) / 64 - 2, self.labels[index]


class TextClassifier(L.LightningModule):
    def __init__(self, steps):
        from transformers import AutoModelForSequenceClassification

        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=4)
        self.model.train().get_input_embeddings().requires_grad_(False)
        self.steps = steps

    def training_step(self, batch, batch_idx):
        return self.model(**batch).loss

    def configure_optimizers(self):
        from transformers import get_linear_schedule_with_warmup

        optimizer = torch.optim.AdamW(self.parameters(), lr=1e-4, fused=True)
        schedule = get_linear_schedule_with_warmup(optimizer, self.steps // 10, self.steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def sample(total, size):
    return np.random.default_rng(0).permutation(total)[:size]


def cnn_run(folder):
    from PIL import Image

    with np.load(folder / "cifar10_jpeg.npz") as jpegs, np.load(folder / "cifar10.npz") as sets:
        data, offsets, labels = jpegs["data"], jpegs["offsets"], sets["random1"]
    rows = sample(len(labels), PICTURES)
    pictures = np.stack([Image.open(io.BytesIO(data[offsets[i] : offsets[i + 1]])) for i in rows])
    dataset = AugmentedPictures(
        torch.from_numpy(pictures).permute(0, 3, 1, 2), torch.from_numpy(labels[rows]).long()
    )
    model = Classifier(
        lambda width: CNN(width, channels=(16, 32, 64), in_channels=3), num_classes=10
    )
    model.to(memory_format=torch.channels_last)
    return model, DataLoader(dataset, batch_size=64, shuffle=True), CNN_EPOCHS


def text_run(folder):
    from transformers import AutoTokenizer, DataCollatorWithPadding

    with (folder / "news.csv").open(newline="", encoding="utf-8") as file:
        news = list(csv.DictReader(file))
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    dataset = [
        {
            **tokenizer(news[i]["text"], truncation=True, max_length=32),
            "labels": int(news[i]["label"]),
        }
        for i in sample(len(news), TEXTS)
    ]
    pad = DataCollatorWithPadding(tokenizer)
    loader = DataLoader(dataset, batch_size=16, shuffle=True, collate_fn=pad)
    return TextClassifier(TEXT_EPOCHS * len(loader)), loader, TEXT_EPOCHS


RUNS = {"cnn": (cnn_run, "cifar10.npz"), "text": (text_run, "news.npz")}


def train(model, loader, epochs, checkpoint):
    crt = CRTCallback()
    trainer = L.Trainer(
        max_epochs=epochs,
        callbacks=[crt],
        devices=1,
        default_root_dir=checkpoint.parent,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    started = time.process_time()
    trainer.fit(model, loader)
    print(f"Trained for {epochs} epochs in {time.process_time() - started:.0f} CPU-seconds.")
    trainer.save_checkpoint(checkpoint)
    # Weights and optimiser state are most of the file, and the report needs neither.
    state = torch.load(checkpoint, weights_only=True)
    torch.save({**state, "state_dict": {}, "optimizer_states": []}, checkpoint)


def score(name, report, truth):
    truth = truth[sample(len(truth), len(report.labels))]
    wrong = report.labels.numpy() != truth
    precision, recall, f1, _ = precision_recall_fscore_support(
        wrong, report.flagged.numpy(), average="binary", zero_division=0
    )
    print(
        f"{name}: {len(wrong):,} rows, base rate {wrong.mean():.1%}, "
        f"flagged {report.flagged.float().mean():.1%}, "
        f"precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}, "
        f"average precision {average_precision_score(wrong, report.score.numpy()):.1%}, "
        f"wrong after correction {(report.corrected.numpy() != truth).mean():.1%}"
    )
    for warning in report.warnings:
        print(f"  warning {warning.code}: {warning.message}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=RUNS)
    parser.add_argument("--cache", type=Path, default=Path("lightning_logs/deep"))
    parser.add_argument("--rescore", action="store_true", help="use the cache; don't train")
    options = parser.parse_args()
    for name in [options.only] if options.only else RUNS:
        build, truth_file = RUNS[name]
        checkpoint = options.cache / name / "callback.ckpt"
        if not options.rescore:
            L.seed_everything(0)
            train(*build(options.data), checkpoint)
        with np.load(options.data / truth_file) as sets:
            score(name, NoiseReport.from_checkpoint(checkpoint), sets["y"])


if __name__ == "__main__":
    main()
