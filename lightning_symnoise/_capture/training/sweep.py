"""Predict the training set with one fixed model, as the paper does at each epoch's end."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader

from lightning_symnoise._capture.head import head_input
from lightning_symnoise._capture.isolation import evaluating, preserve_rng, side_loader
from lightning_symnoise._capture.messages import SWEEP_FUNCTION
from lightning_symnoise._capture.networks import ends_in_sigmoid, logits_in, overrides, own_network
from lightning_symnoise._capture.shapes import (
    has_target_rows,
    is_multi_hot,
    one_hot_classes,
    per_sample,
)
from lightning_symnoise._capture.terms import Term, same_logits
from lightning_symnoise._capture.training.inputs import Inputs, differ, first_inputs
from lightning_symnoise._capture.training.mixing import without_mixing
from lightning_symnoise._capture.training.replay import replayed
from lightning_symnoise._compat import has_compiled_step, is_compiled, to_device, uncompiled
from lightning_symnoise._datasets import Path, follow, is_graph, label_paths, tensors
from lightning_symnoise._errors import RecordingError

Predict = Callable[[LightningModule, Any], tuple[Tensor, Tensor]]


def predict_by_convention(
    module: LightningModule, batch: Any, field: Path | None = None
) -> tuple[Tensor, Tensor]:
    """Call ``forward``, or else the module's only network, on everything but the labels."""
    path = _label_path(batch, field)
    return logits_in(call_on_batch(own_network(module), batch, path[0])), follow(batch, path)


def _predict_as_validation(
    term: Term, field: Path | None, module: LightningModule, batch: Any
) -> tuple[Tensor, Tensor]:
    labels = follow(batch, _label_path(batch, field)).clone()
    return replayed(module, batch, term.logits.shape[1], term.call.parameter), labels


def _label_path(batch: Any, field: Path | None) -> Path:
    """``field`` is where the loss had its labels from, in a batch that may have been mixed."""
    if field is not None and field in dict(tensors(batch)):
        return field
    rows = len(next(tensor for _, tensor in tensors(batch) if tensor.ndim))
    paths = label_paths(batch, rows)
    if isinstance(batch, list | tuple) and (1,) in paths:
        paths = [(1,)]
    if len(paths) != 1:
        raise ValueError(f"the batch has {len(paths)} fields that could be the labels")
    return paths[0]


def call_on_batch(network: nn.Module, batch: Any, label_key: Any) -> Any:
    parameters = inspect.signature(uncompiled(network).forward).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if is_graph(batch) and len(parameters) == 1:
        return network(batch)
    batch = batch.to_dict() if is_graph(batch) else batch
    if not isinstance(batch, Mapping):
        inputs = list(batch[:label_key])
        if isinstance(inputs[0], Mapping) and inputs[0].keys() & parameters.keys():
            return network(**inputs[0])
        return network(*inputs)
    fields = {key: value for key, value in batch.items() if key != label_key}
    if label_key in parameters and parameters[label_key].default is inspect.Parameter.empty:
        fields[label_key] = batch[label_key]
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return network(**fields)
    if named := {key: value for key, value in fields.items() if key in parameters}:
        return network(**named)
    if len(fields) == 1 and "batch" not in parameters:
        return network(*fields.values())
    return network(batch)


class DatasetPredictor:
    """Built and tried on the first batch, so that a model that it cannot call is refused early.

    Args:
        terms, inputs: Of the first training step.

    Attributes:
        trial: The ``[B, outputs]`` logits and ``[B]`` targets of that batch.
        has_features: Whether the input of the classifier head was found there.
    """

    def __init__(
        self,
        trainer: Trainer,
        loader: DataLoader[Any],
        first: Any,
        predict: Predict | None,
        terms: list[Term],
        inputs: Inputs,
    ) -> None:
        self._trainer, self._loader = trainer, loader
        fields = {term.field for term in terms} - {None}
        self._field = fields.pop() if len(fields) == 1 else None
        self._predict: Predict = predict or partial(predict_by_convention, field=self._field)
        self._batched = isinstance(first, list)
        self._batch_size = len(first) if self._batched else 1
        self.has_features = False
        self._to_logits: Callable[[Tensor], Tensor] | None = None
        try:
            with self._isolated():
                self._collate = without_mixing(loader, first)
                if predict is None and terms:
                    self._follow_validation(first, terms[0])
                self.trial = self._try(first, inputs if predict is None else None)
        except RecordingError:
            raise
        except Exception as error:
            raise RecordingError(
                f"The sweep could not get logits and labels from a batch ({error}). Pass a "
                f"function that does:{SWEEP_FUNCTION.rstrip()}"
            ) from error

    def run(
        self,
        rows: list[int],
        record: Callable[[Tensor, Tensor, list[int], Tensor | None], None],
        features: bool = False,
    ) -> None:
        """Call ``record`` with the logits, targets, rows and head's input of each batch.

        That input is read from the autograd graph, which is built only while ``features`` finds it.
        """
        size = max(self._batch_size, self._loader.batch_size or 1)
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        if not batches:
            return
        with self._isolated():
            keys = batches if self._batched else rows
            loader = side_loader(self._loader, keys, self._collate, each_epoch=True)
            for indices, batch in zip(batches, loader, strict=True):
                with torch.set_grad_enabled(features):
                    outputs, target = self._outputs(batch)
                found = head_input(outputs) if features else None
                outputs, features = outputs.detach(), found is not None
                record(*self._per_sample(outputs, target), indices, found)

    def _follow_validation(self, first: Any, term: Term) -> None:
        """Predict as ``validation_step`` does, where that is not what ``forward`` alone gives."""
        module = self._trainer.lightning_module
        if self._compiled() or not overrides(module, "validation_step"):
            return
        (batch,) = side_loader(self._loader, [first], self._collate)
        ways: list[Predict] = [partial(_predict_as_validation, term, self._field), self._predict]
        found = []
        for self._predict in ways:
            try:
                found.append(self._outputs(deepcopy(batch))[0])
            except Exception:
                break
        agree = len(found) == 2 and same_logits(*found)
        self._predict = ways[agree or not found]

    def _try(self, first: Any, trained: Inputs | None) -> tuple[Tensor, Tensor]:
        """Learn in which form outputs and targets come. A user's function has no ``trained``."""
        (batch,) = side_loader(self._loader, [first], self._collate)
        found, unprepared = self._outputs(batch), False
        with suppress(Exception), torch.enable_grad():  # a model may call numpy() in eval mode
            if not self._compiled():
                (batch,) = side_loader(self._loader, [first], self._collate)
                logits = self._outputs(batch)[0]
                self.has_features = head_input(logits) is not None
                unprepared = differ(trained or {}, first_inputs(logits), batch)
        if unprepared:
            raise ValueError("training_step normalises the inputs before the network gets them")
        if has_target_rows(*found) and is_multi_hot(found[1]):
            per_sample(*found, SWEEP_FUNCTION)  # which names the task
        outputs = self._per_sample(*found)[0].float()
        if ((outputs >= 0) & (outputs <= 1)).all():
            if outputs.shape[1] > 1 and ((outputs.sum(1) - 1).abs() < 0.01).all():
                self._to_logits = lambda shares: shares.float().clamp(min=1e-30).log()
            elif outputs.shape[1] == 1 and trained is not None:
                (batch,) = side_loader(self._loader, [first], self._collate)
                with torch.enable_grad():
                    if ends_in_sigmoid(self._outputs(batch)[0]):
                        self._to_logits = lambda shares: shares.float().logit(1e-7)
        return self._per_sample(*found)

    def _compiled(self) -> bool:
        """Its graph hides the head, and building one would compile the model once more."""
        module = self._trainer.lightning_module
        return has_compiled_step(module) or any(map(is_compiled, module.modules()))

    def _outputs(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = to_device(self._trainer, batch)
        with self._trainer.precision_plugin.forward_context():
            return self._predict(self._trainer.lightning_module, batch)

    def _per_sample(self, outputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        if has_target_rows(outputs, target):
            target = one_hot_classes(target)
        outputs, target = per_sample(outputs, target, SWEEP_FUNCTION)
        return (outputs if self._to_logits is None else self._to_logits(outputs)), target

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        owners = self._loader.dataset, self._loader.collate_fn, self._trainer.lightning_module
        with preserve_rng(*owners), evaluating(self._trainer):
            yield
