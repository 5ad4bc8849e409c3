"""Read a step's logits, labels and ids where its plan says they are, without reading a value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._capture.head import Head
from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.margins import by_class
from lightning_symnoise._capture.messages import return_hint
from lightning_symnoise._capture.nodes import Nodes
from lightning_symnoise._capture.shapes import has_target_rows, one_hot_classes, per_sample
from lightning_symnoise._datasets import Path, follow
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import DEFAULT_NAME, Ids

KEYS = ("logits", "labels", "ids")


class Watcher(NamedTuple):
    """A callback's name and task, and whether others watch the same steps, maybe other heads."""

    name: str
    shared: bool
    task: str = "auto"


def handed_over(outputs: Any, watcher: Watcher) -> Mapping[str, Any]:
    """What the step returned under "symnoise", or there under the callback's name."""
    name, shared, _ = watcher
    given = outputs.get("symnoise", {}) if isinstance(outputs, Mapping) else {}
    if isinstance(given, Mapping):
        own = given.get(name) if isinstance(given.get(name), Mapping) else {}
        bare = {key: value for key, value in given.items() if not isinstance(value, Mapping)}
        if shared and name != DEFAULT_NAME:
            bare = {key: value for key, value in bare.items() if key not in ("logits", "labels")}
        given = {**bare, **own}  # type: ignore[dict-item]
    if not isinstance(given, Mapping) or any(key not in KEYS for key in given):
        found = list(given) if isinstance(given, Mapping) else type(given).__name__
        raise RecordingError(f'"symnoise" must be a dict with keys among {KEYS}, not {found}.')
    return given


def own_ids(ids: Any) -> Ids:
    """A copy of a batch's ids, as integers on their own device or as strings."""
    if not isinstance(ids, Tensor) and all(isinstance(name, str) for name in ids):
        return [str(name) for name in ids]
    numbers = torch.as_tensor(ids).flatten()
    if numbers.is_floating_point():
        raise RecordingError(f'"ids" must be integers or strings, not {numbers.dtype}.')
    return numbers.to(torch.long, copy=True)


def as_classes(logits: Tensor, target: Tensor, smoothing: float = 0) -> tuple[Tensor, Tensor]:
    """``[B, outputs]`` logits and ``[B]`` targets, where a mixed row's is beyond the classes."""
    if has_target_rows(logits, target):
        return logits, one_hot_classes(target)
    logits, target = per_sample(logits, target)
    if smoothing:
        smoothed = (0.5 - (target - 0.5).abs() - smoothing).abs() < 1e-6
        target = target.round().where(smoothed, target)
    return logits, target


@dataclass(frozen=True)
class StepReader:
    """What the step returns comes first, then ``head`` and ``path``, then the loss's terms.

    Attributes:
        terms: The loss's terms on the labels that are watched. Their logits are averaged, and a
            row on whose label they differ has been mixed.
        head: The term whose head gives the logits.
        path: Where the labels are read from the batch.
        field: Where the batch has them, if it has them as they are.
        views: How often the terms hold each sample, one whole batch after another.
        smoothing: How far binary targets are from 0 and 1.
        scaled: Whether a softmax or a sigmoid gave the logits their scale.
        margin: Whether the loss lowers the label's logit.
    """

    terms: tuple[int, ...] = ()
    head: int | None = None
    path: Path | None = None
    field: Path | None = None
    nodes: Nodes | None = None
    views: int = 1
    smoothing: float = 0
    ignore_index: int = -100
    scaled: bool = False
    margin: bool = False

    def read(
        self, calls: list[LossCall], given: Mapping[str, Any], batch: Any
    ) -> tuple[Tensor, Tensor]:
        """As `as_classes` gives them."""
        terms = [calls[place] for place in self.terms]
        logits = given["logits"].detach() if "logits" in given else self._logits(calls, terms)
        if "labels" in given:
            targets = [given["labels"].detach()]
        else:
            targets = [] if self.path is None else [follow(batch, self.path).detach()]
            targets += [term.target for term in terms]
        if self.views > 1:
            logits = logits.unflatten(0, (self.views, -1)).mean(0)
            targets = [part for target in targets for part in target.chunk(self.views)]
        shaped, target = as_classes(logits, targets[0], self.smoothing)
        for other in targets[1:]:
            other = as_classes(logits, other, self.smoothing)[1].to(target.device)
            target = target.masked_fill((other != target) & (other >= 0), shaped.shape[1] + 1)
        return shaped, target

    def ids(self, given: Mapping[str, Any], batch: Any, count: int) -> Ids | None:
        if "ids" in given:
            return own_ids(given["ids"])
        return None if self.nodes is None else own_ids(self.nodes.numbers(batch, count))

    def _logits(self, calls: list[LossCall], terms: list[LossCall]) -> Tensor:
        if self.head is not None:
            if not isinstance(head := calls[self.head].head, Head):
                raise RecordingError(
                    "The head's output can no longer be found. End training_step with"
                    + return_hint("logits").rstrip()
                )
            return by_class(head.output, terms[0].width) if terms else head.output
        parts = [term.logits for term in terms if term.scaled == terms[0].scaled]
        if all(part is parts[0] for part in parts):
            return parts[0]
        return torch.stack([part.reshape(parts[0].shape).float() for part in parts]).mean(0)
