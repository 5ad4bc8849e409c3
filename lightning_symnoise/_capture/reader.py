"""Decide at the first step where a step's logits and labels are, and read them at every step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._capture.losses import LossCall
from lightning_symnoise._capture.messages import ONE_CLASS_A_SAMPLE, SWEEP, return_hint
from lightning_symnoise._capture.shapes import class_logits, per_sample
from lightning_symnoise._datasets import Path, follow, label_paths, tensors
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._state import Ids

_KEYS = ("logits", "labels", "ids")


def handed_over(outputs: Any) -> Mapping[str, Any]:
    """What the step returned under "symnoise"."""
    given = outputs.get("symnoise", {}) if isinstance(outputs, Mapping) else {}
    if not isinstance(given, Mapping) or any(key not in _KEYS for key in given):
        found = list(given) if isinstance(given, Mapping) else type(given).__name__
        raise RecordingError(f'"symnoise" must be a dict with keys among {_KEYS}, not {found}.')
    return given


def own_ids(ids: Any) -> Ids:
    """A copy of a batch's ids, as integers on their own device or as strings."""
    if not isinstance(ids, Tensor) and all(isinstance(name, str) for name in ids):
        return [str(name) for name in ids]
    numbers = torch.as_tensor(ids).flatten()
    if numbers.is_floating_point():
        raise RecordingError(f'"ids" must be integers or strings, not {numbers.dtype}.')
    return numbers.to(torch.long, copy=True)


@dataclass(frozen=True)
class StepReader:
    """``call`` picks one of the step's ``calls`` losses; ``path`` leads to a batch's labels."""

    keys: frozenset[str]
    call: int | None = None
    calls: int = 0
    path: Path | None = None
    ignore_index: int = -100

    @staticmethod
    def plan(calls: list[LossCall], given: Mapping[str, Any], batch: Any) -> "StepReader":
        keys = frozenset(given)
        for key in keys - {"ids"}:
            if not isinstance(given[key], Tensor):
                raise RecordingError(f'"{key}" must be a tensor, not {type(given[key]).__name__}.')
        if {"logits", "labels"} <= keys:
            ignored = {call.ignore_index for call in calls}
            return StepReader(keys, ignore_index=ignored.pop() if len(ignored) == 1 else -100)
        matching = list(range(len(calls)))
        if "logits" in keys:
            matching = [i for i in matching if same_logits(calls[i].logits, given["logits"])]
            if not matching:
                return StepReader(keys, path=_label_path(batch, given["logits"]))
            if all(calls[i].target.equal(calls[matching[0]].target) for i in matching):
                matching = matching[:1]
        elif "labels" in keys and len(calls) > 1:
            labels = given["labels"].flatten().tolist()
            matching = [i for i in matching if calls[i].target.flatten().tolist() == labels]
        if len(matching) != 1:
            raise _no_single_loss(calls)
        chosen = matching[0]
        call = calls[chosen]
        # The first batch may happen to hold none of the unlabelled rows that the step masks out.
        path = _field_of(batch, call) if "logits" in keys else None
        return StepReader(keys, chosen, len(calls), path, call.ignore_index)

    def read(
        self, calls: list[LossCall], given: Mapping[str, Any], batch: Any
    ) -> tuple[Tensor, Tensor]:
        """``[B, outputs]`` logits and ``[B]`` targets. No value is read, so nothing waits."""
        if given.keys() != self.keys:
            raise RecordingError(
                f'The first step returned {sorted(self.keys)} under "symnoise", and a later one '
                f"{sorted(given)}. Return the same keys at every step."
            )
        if self.call is None or (self.path is not None and self._masked(calls, given["logits"])):
            target = given["labels"] if self.path is None else follow(batch, self.path)
            return per_sample(given["logits"].detach(), target.detach())
        if len(calls) != self.calls:
            raise _no_single_loss(calls)
        call = calls[self.call]
        if not given:
            return per_sample(call.logits, call.target)
        logits, target = given.get("logits", call.logits), given.get("labels", call.target)
        return per_sample(logits.detach(), target.detach())

    def _masked(self, calls: list[LossCall], logits: Tensor) -> bool:
        """Whether the loss saw only some rows of the logits that were returned."""
        assert self.call is not None
        return len(calls) == self.calls and calls[self.call].logits.numel() < logits.numel()


def alters_labels(calls: list[LossCall], batch: Any) -> bool:
    """Whether the step's one loss takes labels that no field of the batch holds as they stand."""
    if len(calls) != 1:
        return False
    target = calls[0].target.flatten()
    fields = [field for _, field in tensors(batch) if field.numel() == len(target)]
    used = target.float().nan_to_num(-1).tolist()
    return bool(fields) and all(
        field.flatten().float().nan_to_num(-1).tolist() != used for field in fields
    )


def _field_of(batch: Any, call: LossCall) -> Path | None:
    """The one field of the batch that is the loss's target as it stands."""
    target = call.target.flatten().tolist()
    paths = label_paths(batch, len(target))
    same = [path for path in paths if follow(batch, path).flatten().tolist() == target]
    return same[0] if len(same) == 1 else None


def same_logits(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel() or first.shape[:1] != second.shape[:1]:
        return False
    one, other = (
        class_logits(logits.detach().float().reshape(len(logits) if logits.ndim else 1, -1))
        for logits in (first, second)
    )
    # The loss may have worked in half precision.
    return one.log_softmax(1).allclose(other.log_softmax(1), rtol=0.02, atol=0.005, equal_nan=True)


def _label_path(batch: Any, logits: Tensor) -> Path:
    rows = len(logits) if logits.ndim else 1
    paths = label_paths(batch, rows, max(2, logits.numel() // rows))
    if len(paths) != 1:
        raise RecordingError(
            f"The batch has {len(paths)} fields that could be the labels, so name them too:"
            + return_hint("logits", "labels").rstrip()
        )
    return paths[0]


def _no_single_loss(calls: list[LossCall]) -> RecordingError:
    if not calls:
        return RecordingError(
            "The loss holds no cross_entropy, nll_loss or binary_cross_entropy of torch's with "
            "hard labels. If it is hand-written, compiled or checkpointed, or the step calls "
            f"loss.backward() itself, end training_step with{return_hint('logits')}If mixup or "
            f"CutMix makes the labels soft, use{SWEEP}Multi-label, per-token and per-pixel "
            f"targets {ONE_CLASS_A_SAMPLE}"
        )
    if len(calls) > 1 and all(same_logits(call.logits, calls[0].logits) for call in calls):
        return RecordingError(
            f"The loss scores the same logits {len(calls)} times, as mixup does. Mixed samples "
            f"have no label of their own, so predict on clean ones at each epoch's end:{SWEEP}"
            "If nothing is mixed, end training_step with" + return_hint("logits").rstrip()
        )
    return RecordingError(
        f"The loss has {len(calls)} classification terms, as with several heads. Say which head's "
        "labels to check, by ending training_step with" + return_hint("logits").rstrip()
    )
