"""Predict single images again, for the review page. A run's state holds no mask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._capture.isolation import evaluating, preserve_rng
from lightning_symnoise._capture.networks import own_network
from lightning_symnoise._capture.outputs import Output
from lightning_symnoise._capture.parts.layouts import layout_of
from lightning_symnoise._capture.training.sweep import call_on_batch
from lightning_symnoise._compat import to_device
from lightning_symnoise._datasets import Path, follow, tensors
from lightning_symnoise._tasks import Pixels


class Segmented(NamedTuple):
    """One sample, as `Pixels.observe` takes it. ``failure`` says why ``output`` is None."""

    image: Tensor | None
    output: Tensor | None
    target: Tensor
    failure: str = ""


@dataclass(frozen=True)
class MaskPredictor:
    """``field`` is where a batch has the masks, if that is known."""

    trainer: Trainer
    collate: Callable[[list[Any]], Any]
    task: Pixels
    field: Path | None

    def __call__(self, item: Any) -> Segmented:
        """By the module as it now is, and wherever it now is."""
        trainer, module = self.trainer, self.trainer.lightning_module
        with preserve_rng(self.collate, module, vars(trainer)["datamodule"]), evaluating(trainer):
            batch = move_data_to_device(to_device(trainer, self.collate([item])), module.device)
            planes = {path: one for path, one in tensors(batch) if one.ndim > 2}
            field = self.field if self.field in planes else [*planes][-1]
            target = follow(batch, field).clone()
            images = [one for path, one in planes.items() if path != field]
            image = images[0][0].clone() if images else None
            try:
                return Segmented(image, *self._predicted(batch, field, target, images))
            except Exception as error:
                plane = target[0, 0] if target.ndim > 3 and target.shape[1] == 1 else target[0]
                return Segmented(image, None, plane, f"{type(error).__name__}: {error}")

    def _predicted(
        self, batch: Any, field: Path, target: Tensor, images: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        trainer = self.trainer
        # One rank alone makes the report, and would wait for the others' shards for ever.
        if trainer.world_size > 1 and type(trainer.strategy).__name__ != "DDPStrategy":
            raise ValueError(f"one rank cannot predict under {type(trainer.strategy).__name__}")
        with trainer.precision_plugin.forward_context():
            network = own_network(trainer.lightning_module)
            try:
                returned = call_on_batch(network, batch, field[0])
            except (TypeError, AttributeError):  # forward may take none of the other fields
                if not images:
                    raise
                returned = network(images[0])
        outputs = [one for _, one in tensors(returned) if one.is_floating_point() and one.ndim > 2]
        for output in sorted(outputs, key=lambda one: -one.shape[-1]):
            if output.ndim == 4 and output.shape[-2:] != target.shape[-2:]:
                output = F.interpolate(output.float(), target.shape[-2:], mode="bilinear")
            layout = layout_of(Output(output, "", "network"), target, Pixels.name)
            if layout is not None and layout.task == self.task:
                shaped = layout(output, target)
                return shaped.output[0], shaped.target[0]
        raise ValueError("forward returns nothing of the masks' shape")
