"""Delora with a real text encoder on crowd workers' news labels. Prints docs/results.md's figures.

    python examples/benchmarks/delora.py DATA [--rows N] [--tokens N] [--epochs N]

DATA holds news.csv and news.npz. The true labels are read only to score the finished run.
"""

import argparse
import csv
import time
from pathlib import Path

import lightning as L
import numpy as np
import torch
from _common import set_up
from deep import ENCODER, sample, score
from sklearn.metrics import average_precision_score, f1_score
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from lightning_symnoise import CRTCallback, HSTEnsemble
from lightning_symnoise.detectors import Delora


def network(width):
    return AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=width)


def news_loader(folder, rows, tokens):
    with (folder / "news.csv").open(newline="", encoding="utf-8") as file:
        news = list(csv.DictReader(file))
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    dataset = [
        {
            **tokenizer(news[i]["text"], truncation=True, max_length=tokens),
            "labels": int(news[i]["label"]),
        }
        for i in sample(len(news), rows)
    ]
    return DataLoader(dataset, 16, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))


def score_parts(state, labels, truth):
    """The labeller and the adapters apart, to show what the adapters add."""
    wrong, answers, clean = labels != truth, state["answers"].numpy(), state["clean"].numpy()
    print(
        f"Labeller: F1 {f1_score(wrong, answers != labels):.1%}, "
        f"wrong after correction {(answers != truth).mean():.1%}\n"
        f"Adapters: flagged {(clean < 0.5).mean():.1%}, F1 {f1_score(wrong, clean < 0.5):.1%}, "
        f"average precision {average_precision_score(wrong, 1 - clean):.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    set_up()
    torch.set_num_threads(1)
    L.seed_everything(0)
    delora, crt = Delora(network, 4), CRTCallback(save_report=False)
    pool = HSTEnsemble([delora], save_report=False)
    trainer = L.Trainer(
        max_epochs=options.epochs,
        callbacks=[crt],
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    started = time.process_time()
    trainer.fit(pool, news_loader(options.data, options.rows, options.tokens))
    print(f"\n{time.process_time() - started:.0f} CPU-seconds; warm-up {delora.state['warm_up']}.")
    with np.load(options.data / "news.npz") as sets:
        truth = sets["y"]
    report = pool.report()
    score("Delora", report, truth)
    score("CRTCallback on top", crt.report(), truth)
    score_parts(delora.state, report.labels.numpy(), truth[sample(len(truth), options.rows)])


if __name__ == "__main__":
    main()
