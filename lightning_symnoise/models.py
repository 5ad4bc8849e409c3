"""Small networks, and a module that trains one with plain cross-entropy.

A network's first argument is its number of outputs, so each class is itself a factory
``network(width)``.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_symnoise.data._base import ArrayDataModule

__all__ = ["CNN", "MLP", "Classifier"]


class MLP(nn.Module):
    """Flattens its input, and passes it through ReLU layers. The default is the paper's.

    Args:
        outputs: The number of logits.
        hidden: The width of each hidden layer.
        in_features: Numbers in one sample; taken from the first batch by default.
    """

    def __init__(
        self, outputs: int, *, hidden: Sequence[int] = (128, 64), in_features: int | None = None
    ) -> None:
        super().__init__()
        widths = [*hidden, outputs]
        first = nn.Linear(in_features, widths[0]) if in_features else nn.LazyLinear(widths[0])
        self.layers = nn.Sequential(nn.Flatten(), first)
        for before, after in pairwise(widths):
            self.layers.extend([nn.ReLU(), nn.Linear(before, after)])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


class CNN(nn.Module):
    """Stages of convolution, batch norm and pooling, for ``[B, C, H, W]`` images of any size.

    Args:
        outputs: The number of logits.
        channels: The width of each stage. A stage halves the image.
        in_channels: C; taken from the first batch by default.
    """

    def __init__(
        self,
        outputs: int,
        *,
        channels: Sequence[int] = (32, 64, 128),
        in_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in zip([in_channels, *channels], channels, strict=False):
            convolution = (
                nn.Conv2d(before, after, 3, padding=1, bias=False)
                if before
                else nn.LazyConv2d(after, 3, padding=1, bias=False)
            )
            ensemble = nn.MaxPool2d(2, ceil_mode=True)
            self.layers.extend([convolution, nn.BatchNorm2d(after), ensemble, nn.ReLU()])
        self.layers.extend(
            [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * channels[-1], outputs)]
        )

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4:
            raise ValueError(
                f"The CNN takes images [B, C, H, W], but got {list(inputs.shape)}. "
                "Use the MLP for feature vectors."
            )
        return self.layers(inputs)


class Classifier(LightningModule):
    """Trains a network on ``(inputs, labels)`` batches with cross-entropy, ignoring labels of -100.

    Logs ``train_loss`` for each epoch, and ``test_accuracy``.

    Args:
        network: Builds the network from its number of outputs.
        num_classes: That number. With a data module of this package it can be left out.
        optimizer: Builds the optimiser from the parameters.
        scheduler: Builds a scheduler from the optimiser. It steps once an epoch.
    """

    def __init__(
        self,
        network: Callable[[int], nn.Module] = MLP,
        num_classes: int | None = None,
        *,
        optimizer: Callable[[Iterable], Optimizer] = torch.optim.Adam,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        self._build, self._optimizer, self._scheduler = network, optimizer, scheduler
        self._num_classes = num_classes
        if num_classes is not None:
            self.network = network(num_classes)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, ArrayDataModule):
            if self._num_classes is None:
                raise ValueError("Give the Classifier num_classes: this data doesn't state it.")
            return
        if self._num_classes is None:
            self._num_classes = len(data.classes)
            self.network = self._build(self._num_classes)
        if self._num_classes < len(data.classes):
            raise ValueError(
                f"num_classes is {self._num_classes}, but the data has {len(data.classes)} classes."
            )
        # DDP and the model summary need the sizes that lazy layers learn from their first input.
        if any(nn.parameter.is_lazy(parameter) for parameter in self.parameters()):
            with torch.no_grad():
                self.network.eval()(data.train_set[:1][0])
            self.network.train()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        inputs, labels = batch
        # The usual mean is NaN for a batch whose rows are all unlabelled.
        total = nn.functional.cross_entropy(self(inputs), labels, reduction="sum")
        loss = total / (labels >= 0).sum().clamp(min=1)
        self._log_mean("train_loss", loss, len(labels))
        return loss

    def test_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        inputs, labels = batch
        right = (self(inputs).argmax(1) == labels)[labels >= 0]
        if len(right):
            self._log_mean("test_accuracy", right.float().mean(), len(right))

    def configure_optimizers(self) -> Any:
        optimizer = self._optimizer(self.parameters())
        if self._scheduler is None:
            return optimizer
        schedule = {"scheduler": self._scheduler(optimizer), "monitor": "train_loss"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _log_mean(self, name: str, value: Tensor, rows: int) -> None:
        self.log(
            name,
            value,
            prog_bar=True,
            on_step=False,
            on_epoch=True,
            sync_dist=True,
            batch_size=rows,
        )
