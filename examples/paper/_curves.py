"""The paper's network, and what is noted of it after each epoch."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lightning_symnoise.functional import neural_persistence
from lightning_symnoise.models import MLP, Classifier


class PaperMLP(Classifier):
    """The MLP [128, 64, 10], whose step also hands over each sample's loss and prediction."""

    def __init__(self, in_features: int) -> None:
        adam = partial(torch.optim.Adam, fused=True)
        super().__init__(partial(MLP, in_features=in_features), 10, optimizer=adam)

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> dict[str, Tensor]:
        inputs, labels = batch
        logits = self(inputs)
        losses = nn.functional.cross_entropy(logits, labels, reduction="none")
        return {"loss": losses.mean(), "losses": losses.detach(), "classes": logits.argmax(1)}


class Curves(Callback):
    """Gathers one value an epoch under each key. It must come after PersistenceCallback.

    Args:
        test: Inputs and labels on which to score the network when the fit ends.
        per_sample: Also keep every sample's loss.
    """

    def __init__(self, test: tuple[Tensor, Tensor], per_sample: bool) -> None:
        self._test, self._per_sample = test, per_sample
        self._steps: list[dict[str, Tensor]] = []
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def stacked(self) -> dict[str, Tensor]:
        return {key: torch.stack(values) for key, values in self._values.items()}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._steps.append(outputs)

    @torch.no_grad()
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data, epoch = trainer.datamodule, trainer.current_epoch
        by_row = torch.tensor(data.order(epoch)).argsort()
        losses = torch.cat([step["losses"] for step in self._steps])[by_row]
        classes = torch.cat([step["classes"] for step in self._steps])[by_row]
        self._steps.clear()
        given = data.train_set.tensors[1][: len(losses)]
        wrong = given != data.true_labels[: len(losses)]
        values = {
            "persistence": trainer.callback_metrics["persistence/mean"],
            "loss": losses.mean(),
            "memorised": (classes == given)[wrong].float().mean(),  # NaN if no label is wrong
            **weight_statistics(pl_module, seed=epoch),
        }
        if self._per_sample:
            values["losses"] = losses
        for key, value in values.items():
            self._values[key].append(value)

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        inputs, labels = self._test
        right = pl_module(inputs).argmax(1) == labels
        self._values["test_accuracy"].append(right.float().mean())


def weight_statistics(model: nn.Module, seed: int) -> dict[str, Tensor]:
    """Rivals to persistence, of the same matrices, that ignore which units a weight joins."""
    layers = [
        torch.cat([layer.weight, layer.bias[:, None]], dim=1)
        for layer in model.modules()
        if isinstance(layer, nn.Linear)
    ]
    generator = torch.Generator().manual_seed(seed)
    shuffled = [w.take(torch.randperm(w.numel(), generator=generator)).view_as(w) for w in layers]
    largest = max(w.abs().max() for w in layers)
    deviation = torch.stack([w.std() for w in layers]).mean()
    return {
        "shuffled": neural_persistence(shuffled).mean(),
        "spread": deviation / largest,
        "deviation": deviation,
        "largest": largest,
    }
