"""The running epoch, kept on the training device."""

from array import array

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._capture.shapes import check_labels, class_labels, class_logits
from lightning_symnoise._capture.temperature import Temperature
from lightning_symnoise._errors import RecordingError
from lightning_symnoise._maths import TopK, leading, observe, softmax_rows
from lightning_symnoise._state import EpochPredictions, Ids

_CELLS_AT_ONCE, _STEPS_AT_ONCE = 1 << 18, 256
_BLOCK_CELLS = 1 << 20


class FeatureBuffer:
    """The head's input in each step of an epoch, in blocks, as `EpochBuffer._reduce` explains."""

    _features: list[Tensor] | None
    _free = 0  # rows of the last block

    def append_features(self, features: Tensor | None) -> None:
        """Those of the latest step. One step without them leaves the whole epoch without."""
        kept = self._features
        if kept is None or features is None or (kept and kept[0].shape[1] != features.shape[1]):
            self._features = None
            return
        if not kept or self._free < len(features):
            kept[-1:] = [block[: len(block) - self._free] for block in kept[-1:]]
            self._free = max(_BLOCK_CELLS // max(features.shape[1], 1), len(features))
            kept.append(features.new_empty(self._free, features.shape[1]))
        kept[-1].narrow(0, len(kept[-1]) - self._free, len(features)).copy_(features)
        self._free -= len(features)

    def features(self) -> Tensor | None:
        if not (kept := self._features):
            return None
        return torch.cat([*kept[:-1], kept[-1][: len(kept[-1]) - self._free]]).cpu()


class EpochBuffer(FeatureBuffer):
    """Collects steps without reading a value, and reduces many small ones together.

    Args:
        places: How many of each row's likeliest classes to keep, for `top_k`.
        scaled: Whether the logits have the scale of a softmax. Others are given it.
    """

    def __init__(
        self, outputs: int, ignore_index: int = -100, places: int = 0, scaled: bool = True
    ) -> None:
        self._temperature = None if scaled else Temperature()
        self.outputs = outputs
        self.num_classes = max(2, outputs)
        self._ignore_index, self._places = ignore_index, min(places, self.num_classes)
        self._logits: list[Tensor] = []
        self._targets: list[Tensor] = []
        self._numbers: list[Tensor] = []
        self._strings: list[str] = []
        self._positions = array("q")
        self._columns: list[Tensor] = []
        self._reduced = 0
        self._features = []

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def positions(self) -> list[int]:
        return self._positions.tolist()

    def append(
        self, logits: Tensor, target: Tensor, positions: list[int], ids: Ids | None = None
    ) -> None:
        if logits.shape[1] != self.outputs:
            raise RecordingError(
                f"The model's outputs went from {self.outputs} to {logits.shape[1]} during the run."
            )
        self._positions.fromlist(positions)
        if isinstance(ids, Tensor):
            self._numbers.append(ids)
        elif ids is not None:
            self._strings.extend(ids)
        waiting = (len(self) - self._reduced) * self.outputs
        if waiting >= _CELLS_AT_ONCE or len(self._logits) >= _STEPS_AT_ONCE:
            self._logits.append(logits)
            self._targets.append(target)
            self._reduce()
        else:  # CUDA graphs and pinned loaders write the next step into the same memory
            self._logits.append(logits.clone())
            self._targets.append(target.clone())

    def visits(self) -> EpochPredictions:
        """A copy of everything so far on the CPU. This is the only call that waits."""
        self._reduce()
        labels, best_other, margins, losses, *numbers = self._copies(
            slice(2 * bool(self._places), None)
        )
        check_labels(labels, self.num_classes)
        ids = numbers[0] if numbers else self._strings.copy() or None
        positions = torch.from_numpy(np.array(self._positions, dtype=np.int64))
        return EpochPredictions(
            positions, ids, labels.long(), best_other, margins, losses, self.features()
        )

    def top_k(self) -> TopK:
        """The likeliest classes of each of `visits`."""
        self._reduce()
        return TopK(*self._copies(slice(2)))

    def clear(self) -> None:
        self._logits, self._targets, self._numbers, self._strings = [], [], [], []
        self._positions, self._reduced, self._features = array("q"), 0, []
        self._temperature = self._temperature and Temperature()

    def _copies(self, columns: slice) -> list[Tensor]:
        return [column[: len(self)].to("cpu", copy=True) for column in self._columns[columns]]

    def _reduce(self) -> None:
        if not self._logits:
            return
        logits = class_logits(
            self._logits[0] if len(self._logits) == 1 else torch.cat(self._logits)
        )
        target = torch.cat(self._targets).to(logits.device, non_blocking=logits.is_cuda)
        labels = class_labels(target, self.num_classes, self._ignore_index)
        if self._temperature is not None:
            logits = self._temperature(logits, labels)
        best_other, margins, losses = observe(logits, labels)
        parts = [labels.int(), best_other.int(), margins.half(), losses]
        if self._places:
            probabilities, classes = leading(softmax_rows(logits.float()), self._places)
            parts = [classes.int(), probabilities, *parts]
        if self._numbers:
            parts.append(torch.cat(self._numbers))
        # Results go into a few large blocks: small ones, kept between the large and short-lived
        # logits, would fragment the heap until it is as big as an epoch of logits.
        if not self._columns or len(self) > len(self._columns[0]):
            rows = len(self) + max(len(self) // 4, 1 << 16)
            grown = [part.new_empty(rows, *part.shape[1:]) for part in parts]
            for new, old in zip(grown, self._columns, strict=False):
                new[: self._reduced] = old[: self._reduced]
            self._columns = grown
        for column, part in zip(self._columns, parts, strict=True):
            column[self._reduced : len(self)] = part
        self._logits, self._targets, self._numbers, self._reduced = [], [], [], len(self)
