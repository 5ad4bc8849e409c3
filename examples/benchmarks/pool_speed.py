"""What ten MLP seeds cost in one HSTEnsemble, against separate Trainer runs.

    python examples/benchmarks/pool_speed.py

Inputs are random and of MNIST's size. Run it on an idle machine.
"""

import argparse
import logging
import statistics
import time
import warnings

import lightning as L
import torch
from overhead import Model, mlp
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import HSTEnsemble


def seconds(module: L.LightningModule, loader: DataLoader, epochs: int) -> float:
    trainer = L.Trainer(
        devices=1,
        max_epochs=epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    start = time.perf_counter()
    trainer.fit(module, loader)
    return time.perf_counter() - start


def pool_seconds(loader: DataLoader, epochs: int, batched: bool) -> float:
    pool = HSTEnsemble.from_seeds(lambda _: mlp(), 10, batched=batched, save_report=False)
    taken = seconds(pool, loader, epochs)
    if any(len(member.errors) < epochs for member in pool._pool.members):
        raise RuntimeError("A member stopped early, which would flatter the pool.")
    return taken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    inputs = torch.randn(60_000, 784)
    data = DataLoader(TensorDataset(inputs, inputs[:, :10].argmax(1)), 256, shuffle=True)
    seconds(Model(mlp()), data, 1)
    ratios: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(arguments.repeats):
        separate = sum(seconds(Model(mlp()), data, arguments.epochs) for _ in range(10))
        for batched, found in ratios.items():
            found.append(pool_seconds(data, arguments.epochs, batched) / separate)
    for batched, found in ratios.items():
        ratio = statistics.median(found)
        print(f"batched={batched}: {ratio:.2f} of ten separate runs, {10 * ratio:.1f} times one")
