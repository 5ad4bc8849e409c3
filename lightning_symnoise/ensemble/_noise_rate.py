"""Estimate the noise rate during an ensemble's first epochs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lightning_symnoise._maths import (
    estimate,
    guessing_error,
    is_ahead,
    is_informative,
    neighbour_agreement,
    neighbour_labels,
)
from lightning_symnoise._state import EnsembleState, Sketch
from lightning_symnoise.detectors import Batch, Detector
from lightning_symnoise.ensemble._features import head_inputs

_WIDTH = 128  # wider features are folded to this, as every row's are held at once
_MOST_EPOCHS = 10
_ANCHORS, _FEWER_ANCHORS = 0.85, 0.75  # the share of each predicted class that HOC asks


class NoiseEstimator:
    """Runs HOC once the first member has learnt the classes."""

    def __init__(self, features: Tensor | np.ndarray | Callable[[Any], Tensor] | None) -> None:
        self._function = features if callable(features) else None
        self._table = None if features is None or callable(features) else _checked(features)

    def measure(
        self, ensemble: EnsembleState, first_member: Detector, batch: Batch
    ) -> Mapping[str, Tensor]:
        """Per-row values to collect in the epoch's last pass. ``batch`` is the first member's."""
        values, derive = {}, self._function is None and self._table is None
        inputs = batch.inputs
        plain = isinstance(inputs, Tensor) and inputs.is_floating_point()
        plain = plain and inputs.layout == torch.strided
        if plain and (not ensemble.epochs or (derive and ensemble.noise_rate is None)):
            values["inputs"] = _folded(inputs)
        if ensemble.noise_rate is not None:
            return values
        logits = first_member.combine(batch.logits).float().nan_to_num()
        best, classes = logits.topk(2)
        values.update(predicted=classes[:, 0], confidence=best[:, 0] - best[:, 1])
        if self._function is not None:
            values["features"] = _folded(_checked(self._function(batch.inputs), len(logits)))
        if derive:
            values["features"] = _folded([batch.logits[0], *head_inputs(first_member, batch)][-1])
        return values

    def update(
        self,
        ensemble: EnsembleState,
        measured: Mapping[str, Tensor],
        errors: Sequence[float],
        max_epochs: int,
    ) -> None:
        """Set the noise rate and the transition matrix once the features are good enough."""
        assert ensemble.labels is not None
        # One visit to each row is too few to memorise, so a long lead by then proves learning.
        if (
            ensemble.epochs == 1
            and "inputs" in measured
            and errors[0] > 0.6 * guessing_error(ensemble.labels)
        ):
            ensemble.informative = is_informative(measured["inputs"], ensemble.labels)
        if ensemble.noise_rate is not None:
            return
        if self._table is not None:
            views = [_checked(self._table, len(ensemble.labels)).cpu()]
        else:
            names = ["features", "inputs"] if self._function is None else ["features"]
            views = [measured[name] for name in names if name in measured]
        if ensemble.epochs < min(max_epochs, _MOST_EPOCHS) and not has_levelled(
            errors, ensemble.labels
        ):
            return
        predicted = ensemble.labels, measured["predicted"], measured["confidence"]
        sampled = ((view, neighbour_labels(view, *predicted, _ANCHORS)) for view in views)
        view, triples = max(sampled, key=lambda pair: neighbour_agreement(pair[1]))
        found = estimate(triples, ensemble.labels, ensemble.num_classes)
        # A class that often carries one other label leaves the first member unsure of all its rows,
        # so that confidence says less about which lie near a boundary.
        if found.transition is not None and found.transition.clone().fill_diagonal_(0).max() > 0.25:
            found = estimate(
                neighbour_labels(view, *predicted, _FEWER_ANCHORS),
                ensemble.labels,
                ensemble.num_classes,
            )
        ensemble.noise_rate, ensemble.transition = found


def has_levelled(errors: Sequence[float], labels: Tensor) -> bool:
    """Whether a member is ahead of guessing, and its last epoch changed that lead but little."""
    if len(errors) < 2 or not is_ahead(errors[-1], labels):
        return False
    return abs(errors[-2] - errors[-1]) < 0.06 * (guessing_error(labels) - errors[-1])


def _checked(features: Any, rows: int | None = None) -> Tensor:
    if not isinstance(features, Tensor | np.ndarray):
        raise TypeError(
            "features must be an [N, d] tensor or array, or a function that makes one from a "
            f"batch's inputs, but got a {type(features).__name__}."
        )
    table = features.detach() if isinstance(features, Tensor) else torch.tensor(features.copy())
    if table.ndim < 2 or not table.numel():
        raise ValueError(f"features must have the shape [N, d], not {list(table.shape)}.")
    if rows not in (None, len(table)):
        raise ValueError(
            f"features has {len(table):,} rows for {rows:,} samples. It needs one for each, in "
            "the order of the loader's dataset, or of the batch if it is a function."
        )
    if not table.isfinite().all():
        raise ValueError("features holds NaN or infinite values.")
    return table.flatten(1)


def _folded(values: Tensor) -> Tensor:
    folded = Sketch(_WIDTH)(values)
    return nn.functional.pad(folded, (0, _WIDTH - folded.shape[1]))  # batches may differ in length
