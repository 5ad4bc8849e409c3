"""Predict the training set with one fixed model, as the paper does at each epoch's end."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.capture._aside import evaluating, isolated, side_loader, to_device
from lightning_symnoise.capture._batches import follow, label_paths, row_sums, tensors
from lightning_symnoise.capture._routes import SWEEP_FUNCTION
from lightning_symnoise.capture._shapes import per_sample

Predict = Callable[[LightningModule, Any], tuple[Tensor, Tensor]]


def _overrides(module: LightningModule, method: str) -> bool:
    """Whether the user's class defines ``method``, in either of Lightning's namespaces."""
    owner = getattr(type(module), method).__module__
    return not owner.startswith(("lightning.", "pytorch_lightning.", "torch."))


def predict_by_convention(module: LightningModule, batch: Any) -> tuple[Tensor, Tensor]:
    """Call ``forward``, or else the module's only network, on everything but the labels."""
    rows = len(next(tensor for _, tensor in tensors(batch) if tensor.ndim))
    paths = label_paths(batch, rows)
    if isinstance(batch, list | tuple) and (1,) in paths:
        paths = [(1,)]
    if len(paths) != 1:
        raise ValueError(f"the batch has {len(paths)} fields that could be the labels")
    network: nn.Module = module
    if not _overrides(module, "forward"):
        networks = [child for child in module.children() if list(child.parameters())]
        if len(networks) != 1:
            raise ValueError("the module has no forward method")
        network = networks[0]
    output = _call(network, batch, paths[0][0])
    logits = output["logits"] if isinstance(output, Mapping) else getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise ValueError(f"forward returned a {type(logits).__name__}, not logits")
    return logits, follow(batch, paths[0])


def _call(network: nn.Module, batch: Any, label_key: Any) -> Any:
    parameters = inspect.signature(getattr(network, "_orig_mod", network).forward).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if not isinstance(batch, Mapping):
        inputs = list(batch[:label_key])
        if isinstance(inputs[0], Mapping) and inputs[0].keys() & parameters.keys():
            return network(**inputs[0])
        return network(*inputs)
    fields = {key: value for key, value in batch.items() if key != label_key}
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return network(**fields)
    if named := {key: value for key, value in fields.items() if key in parameters}:
        return network(**named)
    if len(fields) == 1 and "batch" not in parameters:
        return network(*fields.values())
    return network(batch)


class _Mixes:
    """Tells whether a collate function only stacks samples and then mixes them with each other."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> bool:
        def inputs(batch: Any, rows: int) -> Tensor:
            return row_sums(batch, rows)[:, 0]

        def layout(batch: Any) -> list[Any]:
            return [(path, tensor.shape) for path, tensor in tensors(batch)]

        try:
            # A sample mixed with itself is unchanged, but not one that was padded or normalised.
            twins, rows = [samples[0]] * 2, len(samples)
            plain, mixed = default_collate(samples), self.collate(samples)
            return inputs(self.collate(twins), 2).allclose(
                inputs(default_collate(twins), 2), rtol=1e-4, atol=1e-4
            ) and (
                layout(plain) != layout(mixed) or not inputs(plain, rows).equal(inputs(mixed, rows))
            )
        except Exception:  # the samples need this collate function to be stacked at all
            return False


class Sweep:
    """Built and tried on the first batch, so that a model that it cannot call is refused early.

    Attributes:
        trial: The ``[B, outputs]`` logits and ``[B]`` targets of that batch.
    """

    def __init__(
        self, trainer: Trainer, loader: DataLoader[Any], first: Any, predict: Predict | None
    ) -> None:
        if trainer.world_size > 1 and not type(trainer.strategy).__name__.startswith("DDP"):
            raise RecordingError(
                f"sweep=True needs the whole model in each process, which "
                f"{type(trainer.strategy).__name__} does not give. Use DDP, or CRTCallback()."
            )
        self._trainer, self._loader = trainer, loader
        self._predict = predict or predict_by_convention
        self._batched = isinstance(first, list)
        self._batch_size = len(first) if self._batched else 1
        self._collate = loader.collate_fn
        self._probabilities = False
        try:
            with self._aside():
                if loader.batch_sampler is not None and self._collate is not default_collate:
                    (mixes,) = side_loader(loader, [first], _Mixes(self._collate))
                    self._collate = default_collate if mixes else self._collate
                (batch,) = side_loader(loader, [first], self._collate)
                logits, target = self._forward(batch)
        except RecordingError:
            raise
        except Exception as error:
            raise RecordingError(
                f"The sweep could not get logits and labels from a batch ({error}). Pass a "
                f"function that does:{SWEEP_FUNCTION.rstrip()}"
            ) from error
        total = logits.float().sum(1)
        self._probabilities = bool((logits >= 0).all() and ((total - 1).abs() < 0.01).all())
        self.trial = logits, target

    def run(self, rows: list[int], record: Callable[[Tensor, Tensor, list[int]], None]) -> None:
        """Call ``record`` with the logits, targets and rows of each batch."""
        size = max(self._batch_size, self._loader.batch_size or 1)
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        if not batches:
            return
        with self._aside():
            loader = side_loader(self._loader, batches if self._batched else rows, self._collate)
            for indices, batch in zip(batches, loader, strict=True):
                record(*self._forward(batch), indices)

    def _forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = to_device(self._trainer, batch)
        with self._trainer.precision_plugin.forward_context():
            logits, target = per_sample(*self._predict(self._trainer.lightning_module, batch))
        return (logits.float().clamp(min=1e-30).log() if self._probabilities else logits), target

    @contextmanager
    def _aside(self) -> Iterator[None]:
        owners = self._loader.dataset, self._loader.collate_fn, self._trainer.lightning_module
        with isolated(*owners), evaluating(self._trainer):
            yield
