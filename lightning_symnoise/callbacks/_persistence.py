"""Neural persistence as a curve."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from lightning_symnoise._capture import refuse_shards
from lightning_symnoise._compat import LOGGING_STEP, check, logging_step
from lightning_symnoise._errors import only_warn
from lightning_symnoise._logging import log_diagrams, publish_curves
from lightning_symnoise._maths import (
    convolution_persistence,
    diagram,
    largest,
    of_trees,
    spanning_tree,
)
from lightning_symnoise.callbacks._layers import Layer, find_layers, watch_convolutions


class PersistenceCallback(Callback):
    """Logs how complex the network has become, and leaves its training untouched.

    The keys are ``persistence/mean``, ``persistence/layer/<name>`` for each exact value, and
    ``persistence/conv_approx/<name>`` for each convolution.

    Args:
        layers: Names of layers or of modules that hold them, with ``*`` as a wildcard. By
            default, all.
        bias: Count each bias as one more input, as the original authors' experiments do.
        every_n_steps: Measure after every so many optimiser steps, instead of every epoch.
    """

    def __init__(
        self,
        layers: Sequence[str] | None = None,
        *,
        bias: bool = False,
        every_n_steps: int | None = None,
    ) -> None:
        if every_n_steps is not None and every_n_steps < 1:
            raise ValueError(f"every_n_steps must be 1 or more, not {every_n_steps}.")
        self._patterns = [layers] if isinstance(layers, str) else layers
        self._bias, self._every_n_steps = bias, every_n_steps
        self._layers: list[Layer] | None = None
        self._hooks: list[RemovableHandle] = []
        self._positions: dict[str, tuple[int, int]] = {}
        self._frozen: dict[str, tuple[Tensor, Tensor]] = {}
        self._warned: set[str] = set()
        self._step = self._global_step = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            check(trainer, LOGGING_STEP)
            _refuse_shards(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _refuse_shards(trainer)  # configure_model may have made them since
        self._layers, self._positions, self._frozen, self._warned = None, {}, {}, set()
        self._global_step = trainer.global_step
        self._hooks = watch_convolutions(pl_module, self._positions)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._step = logging_step(trainer)
        if self._layers is None:  # only now do lazy layers have weights
            self._choose_layers(pl_module)
        if (every := self._every_n_steps) is not None:
            before, self._global_step = self._global_step, trainer.global_step
            if self._global_step // every > before // every:
                self._log(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._every_n_steps is None:
            self._log(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            log_diagrams(trainer.loggers, self._diagrams, self._step)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._unhook()
        self._layers, self._frozen = None, {}

    def _unhook(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _choose_layers(self, model: LightningModule) -> None:
        self._unhook()
        layers, skipped = find_layers(model, self._patterns)
        idle = [one.name for one in layers if one.convolution and one.name not in self._positions]
        self._layers = [layer for layer in layers if layer.name not in idle]
        reasons = {"are not linear, attention or convolution layers": skipped, "did not run": idle}
        for reason, names in reasons.items():
            if names:
                rank_zero_info(
                    f"PersistenceCallback skips these, which {reason}: {', '.join(names)}"
                )
        if not self._layers:
            self._warn("The model has no layer that it can measure.")

    def _log(self, trainer: Trainer) -> None:
        with only_warn("PersistenceCallback could not measure the model"):
            if self._layers and (values := self._measure(self._layers)):
                publish_curves(trainer, values, trainer.current_epoch, self._step)

    def _measure(self, layers: list[Layer]) -> dict[str, float]:
        trees = self._trees()
        peaks = {name: tree.max() for name, tree in trees.items()}
        values = {}
        if trees:
            exact = of_trees(list(trees.values()), largest(list(trees.values())))
            values = dict(zip((f"layer/{name}" for name in trees), exact.tolist(), strict=True))
        for layer in layers:
            if layer.convolution:
                weight = layer.weight()
                peaks[layer.name] = weight.abs().max()
                approximate = convolution_persistence(weight, *self._positions[layer.name])
                values[f"conv_approx/{layer.name}"] = float(approximate)
        if broken := [name for name, peak in peaks.items() if not peak.isfinite()]:
            self._warn(f"Nothing is logged while weights are not finite, as in {broken[0]}.")
            return {}
        if zero := [name for name, peak in peaks.items() if peak == 0]:
            self._warn(f"All weights are zero in {', '.join(zero)}, where it means nothing.")
        if trees and set(trees) <= set(zero):
            return {}  # there is no scale
        values["mean"] = sum(values.values()) / len(values)
        return {f"persistence/{key}": value for key, value in values.items()}

    def _trees(self) -> dict[str, Tensor]:
        dense = [layer for layer in self._layers or () if not layer.convolution]
        trees = [self._tree(layer) for layer in dense]
        return {one.name: tree.to(trees[0].device) for one, tree in zip(dense, trees, strict=True)}

    def _tree(self, layer: Layer) -> Tensor:
        matrix = layer.matrix(self._bias)
        if not layer.frozen:
            return spanning_tree(matrix)
        # Weights without gradients can still move, as in an averaged copy of the model.
        sums = matrix.sum(1, dtype=torch.float32)
        if layer.name not in self._frozen or not self._frozen[layer.name][0].equal(sums):
            self._frozen[layer.name] = sums, spanning_tree(matrix)
        return self._frozen[layer.name][1]

    def _diagrams(self) -> dict[str, Tensor]:
        trees = self._trees()
        if not trees or not 0 < (scale := largest(list(trees.values()))) < torch.inf:
            return {}
        return {name: diagram(tree, scale) for name, tree in trees.items()}

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"PersistenceCallback: {message}", stacklevel=2)


def _refuse_shards(trainer: Trainer) -> None:
    otherwise = "leave it out and call functional.neural_persistence on a full checkpoint"
    refuse_shards(trainer, "PersistenceCallback", otherwise)
