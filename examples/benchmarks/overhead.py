"""What CRTCallback costs: training time with it over without, and extra memory.

    python examples/benchmarks/overhead.py

Inputs are random, as their values change neither figure. Run it on an idle machine.
"""

import argparse
import logging
import multiprocessing
import resource
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise import CRTCallback


def mlp() -> nn.Module:
    layers = nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers)


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(3, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 64, 10))


def resnet18() -> nn.Module:
    import timm

    return timm.create_model("resnet18", num_classes=10)


# network, shape of the inputs, batch size, epochs, accelerator
CASES = {
    "MLP 128-64": (mlp, (60_000, 784), 256, 10, "cpu"),
    "small CNN": (cnn, (8_000, 3, 32, 32), 128, 5, "cpu"),
    "ResNet-18": (resnet18, (50_000, 3, 32, 32), 256, 5, "cuda"),
}


class Model(L.LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def training_step(self, batch: list[torch.Tensor], _: int) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def time_hooks(callback: L.Callback) -> list[float]:
    """A list that gains the seconds of each call to one of the callback's own hooks."""
    seconds = []

    def timed(hook, *args) -> None:
        start = time.perf_counter()
        hook(*args)
        seconds.append(time.perf_counter() - start)

    for name in vars(type(callback)):
        if name.startswith("on_"):
            setattr(callback, name, partial(timed, getattr(callback, name)))
    return seconds


def fit(
    network: nn.Module, loader: DataLoader, epochs: int, device: str, callback: L.Callback | None
) -> float:
    """Seconds for a whole fit, with a CSV log."""
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=epochs,
            callbacks=[callback] if callback else [],
            logger=L.pytorch.loggers.CSVLogger(folder),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        start = time.perf_counter()
        trainer.fit(Model(network), loader)
        seconds = time.perf_counter() - start
    if isinstance(callback, CRTCallback) and callback.report_dir is None:
        raise RuntimeError("The watched run saved no report.")
    return seconds


def time_ratio(name: str, pairs: int) -> None:
    network, shape, batch_size, epochs, device = CASES[name]
    if device == "cuda" and not torch.cuda.is_available():
        print(f"{name}: not measured, as there is no GPU")
        return
    inputs = torch.randn(shape)
    labels = inputs.flatten(1)[:, :10].argmax(1)
    loader = DataLoader(TensorDataset(inputs, labels), batch_size, shuffle=True)
    fit(network(), loader, 1, device, CRTCallback())
    crt = CRTCallback()
    hooks = time_hooks(crt)
    whole = fit(network(), loader, epochs, device, crt)
    print(f"{name}: {whole / (whole - sum(hooks)):.3f} from the time inside the callback's hooks")
    ratios = []
    for pair in range(pairs):
        seconds = {}
        for watch in (False, True) if pair % 2 else (True, False):
            torch.manual_seed(pair)
            seconds[watch] = fit(
                network(), loader, epochs, device, CRTCallback() if watch else None
            )
        ratios.append(seconds[True] / seconds[False])
    if not ratios:
        return
    spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
    print(f"{name}: {statistics.median(ratios):.3f} (median of {pairs} pairs; {spread})")


def peak_megabytes(watch: bool, epochs: int) -> float:
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(200_000, 8), torch.randint(5_000, (200_000,)))
    crt = CRTCallback() if watch else None
    fit(nn.Linear(8, 5_000), DataLoader(data, 256, shuffle=True), epochs, "cpu", crt)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def extra_memory(epochs: int) -> None:
    peaks = []
    for watch in (False, True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peaks.append(fresh.submit(peak_megabytes, watch, epochs).result())
    print(f"200,000 samples of 5,000 classes, {epochs} epochs: {peaks[1] - peaks[0]:.0f} MB extra")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5, help="whole runs with and without")
    parser.add_argument("--memory-epochs", type=int, default=5, help="0 skips")
    arguments = parser.parse_args()
    if arguments.memory_epochs:
        extra_memory(arguments.memory_epochs)
    for case in CASES:
        time_ratio(case, arguments.pairs)
