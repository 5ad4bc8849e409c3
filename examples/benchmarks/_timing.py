"""The networks, data and clocks of speed.py. Inputs are random, as their values change no time."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import lightning as L
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

TITLES = ["What", "Ours", "Peer", "Its cost", "Ratio"]


class Figure(NamedTuple):
    """Our cost and a peer's, in one unit. Both are None for what needs a GPU that is not there."""

    what: str
    peer: str
    ours: float | None = None
    theirs: float | None = None
    unit: str = "s"


def line(figure: Figure) -> list[str]:
    if figure.ours is None or figure.theirs is None:
        return [figure.what, "", figure.peer, "", "not measured"]
    ours, theirs = (
        f"{value:.3g} {figure.unit}" if value < 100 else f"{value:,.0f} {figure.unit}"
        for value in (figure.ours, figure.theirs)
    )
    return [figure.what, ours, figure.peer, theirs, f"{figure.ours / figure.theirs:.3f}"]


def mlp() -> nn.Module:
    layers = nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers)


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(3, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 64, 10))


def resnet18() -> nn.Module:
    from transformers import ResNetConfig, ResNetForImageClassification

    shape = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return ResNetForImageClassification(ResNetConfig(num_labels=10, **shape))


class Model(L.LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def training_step(self, batch: list[Tensor], _: int) -> Tensor:
        output = self.network(batch[0])
        return nn.functional.cross_entropy(getattr(output, "logits", output), batch[1])

    validation_step = training_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def loader(rows: float, shape: tuple[int, ...], batch_size: int) -> DataLoader:
    inputs = torch.randn(round(rows), *shape)
    labels = inputs.flatten(1)[:, :10].argmax(1)
    return DataLoader(TensorDataset(inputs, labels), batch_size, shuffle=True)


def has(device: str) -> bool:
    return device == "cpu" or torch.cuda.is_available()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def run(
    module: L.LightningModule,
    data: DataLoader,
    epochs: int,
    device: str,
    *callbacks: L.Callback,
    stage: str = "fit",
) -> float:
    """Seconds for a whole ``fit`` or ``validate``, with a CSV log."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=epochs,
            callbacks=list(callbacks),
            logger=L.pytorch.loggers.CSVLogger(folder),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        if stage == "fit":
            return seconds(partial(trainer.fit, module, data))
        return seconds(partial(trainer.validate, module, data, verbose=False))


def time_hooks(callback: L.Callback) -> list[float]:
    """A list that gains the seconds of each call to one of the callback's own hooks."""
    found = []

    def timed(hook: Callable[..., None], *args: object) -> None:
        start = time.perf_counter()
        hook(*args)
        found.append(time.perf_counter() - start)

    for name in dir(L.Callback):
        if name.startswith("on_") and getattr(type(callback), name) is not getattr(
            L.Callback, name
        ):
            setattr(callback, name, partial(timed, getattr(callback, name)))
    return found
