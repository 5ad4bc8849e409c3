"""The running epoch of a task whose targets have parts, reduced on the device at each step."""

from array import array
from collections import deque

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._capture.buffer import FeatureBuffer
from lightning_symnoise._capture.parts.layouts import Shaped
from lightning_symnoise._state import EpochPredictions, Ids
from lightning_symnoise._tasks import Observed, Task, Units

_STEPS_AT_ONCE = 256


class UnitBuffer(FeatureBuffer):
    """Steps leave a CUDA device in the background, and others when the epoch ends."""

    _blocks: list[Units]
    _steps: list[Units]
    _positions: "array[int]"

    def __init__(self, task: Task, ignore_index: int) -> None:
        self.task, self._ignore_index = task, ignore_index
        self.num_classes = max(2, task.width)
        self.clear()

    def __len__(self) -> int:
        return len(self._positions)

    def append(self, step: Shaped, positions: list[int], ids: Ids | None) -> None:
        observed, copied = self.task.observe(*step, self._ignore_index), None
        if step.output.is_cuda:
            observed = Observed(*(one.to("cpu", non_blocking=True) for one in observed))
            copied = torch.cuda.Event()
            copied.record(torch.cuda.current_stream(step.output.device))
        self._waiting.append((observed, len(self), copied))
        self._positions.fromlist(positions)
        if isinstance(ids, Tensor):
            self._numbers.append(ids)
        elif ids is not None:
            self._strings.extend(ids)
        while self._waiting and _has_arrived(self._waiting[0]):
            self._compact()

    def visits(self) -> EpochPredictions:
        """A copy of everything so far. This is the only call that waits."""
        while self._waiting:
            self._compact()
        units = Units.join([*self._blocks, *self._steps])
        self._blocks, self._steps = [units], []
        best_other = torch.ones(len(self), dtype=torch.int32)
        best_other[units.rows[~units.values.isfinite()].long()] = -1
        ids = torch.cat(self._numbers).cpu() if self._numbers else self._strings.copy() or None
        positions = torch.from_numpy(np.array(self._positions, dtype=np.int64))
        none = torch.zeros(len(self))
        return EpochPredictions(
            positions, ids, none.long(), best_other, none.half(), none, self.features(), units
        )

    def clear(self) -> None:
        self._waiting: deque[tuple[Observed, int, torch.cuda.Event | None]] = deque()
        self._blocks, self._steps = [], []
        self._numbers: list[Tensor] = []
        self._strings: list[str] = []
        self._positions, self._features = array("q"), []

    def _compact(self) -> None:
        observed, first_row, copied = self._waiting.popleft()
        if copied is not None:
            copied.synchronize()
        self._steps.append(observed.units(first_row))
        if len(self._steps) == _STEPS_AT_ONCE:  # many small tensors would fragment the heap
            self._blocks, self._steps = [*self._blocks, Units.join(self._steps)], []


def _has_arrived(step: tuple[Observed, int, torch.cuda.Event | None]) -> bool:
    observed, _, copied = step
    return observed.values.device.type == "cpu" if copied is None else copied.query()
