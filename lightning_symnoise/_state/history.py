"""The epochs of one run on one dataset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise._maths import Tally, Trajectory, predicted, zero_loss_fractions
from lightning_symnoise._state.epoch import EpochPredictions
from lightning_symnoise._state.features import MAX_FEATURES_MB, Features
from lightning_symnoise._state.keys import Keys
from lightning_symnoise._state.row_index import RowIndex
from lightning_symnoise._state.thinned import add_votes, empty_tally, is_crowded, widened
from lightning_symnoise._state.units import LabelsChangedError, UnitMeans
from lightning_symnoise._tasks import Task

FEWEST_EPOCHS, MOST_EPOCHS = 16, 2000
_FEWEST_PLACES = 4
_FEATURE_EPOCHS = 2  # later, a row's own label has had time to shape its features
_AMPLE_EPOCHS = 64  # spaced in log time, these are enough to find the steady state of any run
_ROW_BYTES = 25  # an id, a position, a label, and whether the row was seen
_COLUMNS = {"best_other": -1, "margins": 0, "losses": 0}  # and what each holds for an unseen row
_COLUMN_KEYS, _THINNED_KEYS = (
    Keys("margins losses", best_other="rivals"),
    Keys("classes weights total"),
)


@dataclass(frozen=True)
class HistorySettings:
    """``tolerance`` picks the definition of z: None for "classified correctly", else a loss."""

    budget_mb: float
    tolerance: float | None
    features_mb: float = MAX_FEATURES_MB


class History:
    """Keeps epochs until the budget is full, and from then on drops one for each that is added.

    A dropped epoch's votes go into ``thinned``, so the paper's formula still counts them. That
    tally is part of the budget: it gains places as rows need them, and epochs make room.

    Attributes:
        features: The classifier head's input, where there is one and it fits its own budget.
        wants_features: True in the first epochs, and for as long as each meets new rows.
        units: Where targets have parts, the evidence on those. The rest then only follows the rows.
        revision: Rises whenever the history changes.
    """

    def __init__(
        self,
        row_index: RowIndex,
        num_classes: int,
        settings: HistorySettings,
        task: Task | None = None,
    ) -> None:
        self.row_index = row_index
        self.units = UnitMeans.empty(task, len(row_index)) if task else None
        self.num_classes = num_classes
        self.settings = settings
        self.labels = torch.full((len(row_index),), -1)
        self.seen = torch.zeros(len(row_index), dtype=torch.bool)
        self.epochs: list[int] = []
        self.thinned: Tally | None = None
        self.not_finite = 0
        self.features: Features | None = None
        self.wants_features = True
        self.revision = 0
        self._dtype = next(
            dtype
            for dtype in (torch.int8, torch.int16, torch.int32)
            if num_classes <= torch.iinfo(dtype).max
        )
        self._allocate()

    @property
    def task(self) -> Task | None:
        return self.units.task if self.units else None

    def trajectory(self) -> Trajectory:
        """A view of the kept epochs, good until the next one is added."""
        kept = len(self.epochs)
        return Trajectory(
            labels=self.labels,
            epochs=torch.tensor(self.epochs, dtype=torch.long),
            zero_loss_fractions=self._fractions[:kept],
            **{name: column[:kept] for name, column in self._columns.items()},
        )

    def allow(self, budget_mb: float) -> None:
        """Go on with a larger budget than the history was recorded with."""
        if budget_mb > self.settings.budget_mb:
            kept, self.settings = self.trajectory(), replace(self.settings, budget_mb=budget_mb)
            self._allocate()
            self._fill(kept.zero_loss_fractions, vars(kept))

    def add(self, epoch: int, visits: EpochPredictions) -> None:
        """Record an epoch, or more of the latest one. A row's first visit in an epoch counts.

        Later visits have already been trained on, and DDP's padding is one of them.
        """
        self.revision += 1
        rows, moved = self.row_index.add_rows(visits)
        if moved is not None:
            self._move_rows(moved)
        self._learn_labels(rows, visits.labels)
        counted = visits.best_other.numpy() >= 0
        self.not_finite += len(counted) - int(np.count_nonzero(counted))
        if not counted.any():
            return
        if self.epochs[-1:] == [epoch]:
            counted &= self._columns["best_other"][len(self.epochs) - 1].numpy()[rows.numpy()] < 0
        if self.units is not None and visits.units is not None:
            self.units = self.units.with_pass(
                visits.units, rows.masked_fill(~torch.from_numpy(counted), -1)
            )
        if self.epochs[-1:] != [epoch]:
            self._open(epoch)
        slot = len(self.epochs) - 1
        best_other, margins, losses = (column[slot] for column in self._columns.values())
        chosen = slice(None) if counted.all() else counted
        # Backwards, since the last value that NumPy assigns to a row is the one that stays.
        backwards = rows.numpy()[chosen][::-1].copy()

        def write(column: Tensor, values: Tensor) -> Tensor:
            column.numpy()[backwards] = values.to(column.dtype).numpy()[chosen][::-1]
            return column

        write(best_other, visits.best_other)
        write(margins, visits.margins)
        write(losses, visits.losses)
        if (tolerance := self.settings.tolerance) is None:
            zero_loss = margins >= 0
        else:  # compared before the losses are rounded to float16
            zero_loss = write(losses.float() <= tolerance, visits.losses <= tolerance)
        labels = (
            self.labels if best_other.min() >= 0 else self.labels.masked_fill(best_other < 0, -1)
        )
        self._fractions[slot] = zero_loss_fractions(zero_loss, labels, self.num_classes)
        if self.wants_features:
            self._add_features(rows, visits.features)

    def state(self) -> dict[str, Any]:
        kept, thinned = self.trajectory(), self.thinned
        return {
            "ids": self.row_index.ids,
            "positions": self.row_index.positions,
            "labels": self.labels,
            "seen": self.seen.clone(),
            "epochs": kept.epochs,
            "zero_loss_fractions": kept.zero_loss_fractions.clone(),
            **{key: column.clone() for key, column in _COLUMN_KEYS.dump(kept).items()},
            "thinned": None if thinned is None else _THINNED_KEYS.dump(_copied(thinned)),
            "units": self.units and self.units.state(),
            "not_finite": self.not_finite,
            "features": self.features and self.features.state(),
            "wants_features": self.wants_features,
            "budget_mb": self.settings.budget_mb,
            "tolerance": self.settings.tolerance,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "History":
        fractions = state["zero_loss_fractions"]
        history = History(
            RowIndex(state["ids"], state["positions"]),
            fractions.shape[1],
            HistorySettings(state["budget_mb"], state["tolerance"]),
        )
        history.labels, history.seen = state["labels"], state["seen"].clone()
        history.epochs, history.not_finite = state["epochs"].tolist(), state["not_finite"]
        if thinned := state["thinned"]:
            history.thinned = _copied(Tally(**_THINNED_KEYS.load(thinned)))
        if units := state.get("units"):
            history.units = UnitMeans.from_state(units)
        if features := state.get("features"):
            history.features = Features(**features)
        # A run from before features were kept has missed its first epochs.
        history.wants_features = state.get("wants_features", not history.epochs)
        history._allocate()
        history._fill(fractions, _COLUMN_KEYS.load(state))
        return history

    def _room(self) -> float:
        """The bytes that the epochs and the tally share."""
        return self.settings.budget_mb * 2**20 - len(self.row_index) * _ROW_BYTES

    def _epoch_bytes(self) -> int:
        return len(self.row_index) * (self._dtype.itemsize + 4) + 4 * self.num_classes + 8

    def _capacity(self) -> int:
        room = self._room() - sum(part.nbytes for part in self.thinned or ())
        return min(max(int(room / self._epoch_bytes()), FEWEST_EPOCHS), MOST_EPOCHS)

    def _most_places(self) -> int:
        room = max(self._room() / 4, self._room() - _AMPLE_EPOCHS * self._epoch_bytes())
        fitting = int((room / len(self.row_index) - 8) / (self._dtype.itemsize + 8))
        return min(max(fitting, _FEWEST_PLACES), self.num_classes)

    def _allocate(self) -> None:
        # Memory that is never written costs nothing, so a short run pays only for its epochs.
        # NumPy asks for huge pages, which are quicker to write in a shuffled order.
        slots = max(self._capacity(), len(self.epochs))
        self._fractions = torch.empty(slots, self.num_classes, dtype=torch.float32)
        self._columns = {
            name: torch.from_numpy(np.empty((slots, len(self.row_index)), dtype))
            for name, dtype in zip(_COLUMNS, (f"i{self._dtype.itemsize}", "f2", "f2"), strict=True)
        }

    def _fill(self, fractions: Tensor, columns: dict[str, Tensor]) -> None:
        self._fractions[: len(fractions)] = fractions
        for name, column in self._columns.items():
            column[: len(fractions)] = columns[name]

    def _learn_labels(self, rows: Tensor, given: Tensor) -> None:
        labels, complete = self.labels, bool(self.seen.numpy().all())
        if not complete:
            labels = torch.where(self.seen, labels, labels.scatter(0, rows, given))
        changed = np.flatnonzero(labels.numpy().take(rows.numpy()) != given.numpy())
        if len(changed):
            row = int(rows[changed[0]])
            name = self.row_index.ids[row]
            raise LabelsChangedError(
                f"{len(rows[changed].unique())} samples came with more than one label: sample "
                f"{name} had {int(labels[row])} and {int(given[changed[0]])}. Either labels change "
                "during training, or rows are reordered on their way to the loss, or ids are not "
                'unique. For reordered rows, return {"loss": loss, "symnoise": {"ids": ids}} from '
                "training_step; for mixup, use CRTCallback(sweep=True)."
            )
        self.labels = labels
        if not complete:
            self.seen.numpy()[rows.numpy()] = True

    def _add_features(self, rows: Tensor, values: Tensor | None) -> None:
        early, kept = len(self.epochs) <= _FEATURE_EPOCHS, self.features
        self.wants_features = len(self.epochs) < _FEATURE_EPOCHS
        if values is None:
            return
        if kept is None or kept.values.shape[1] != values.shape[1]:  # layers were unfrozen
            if not early:
                return
            kept = Features.empty(len(self.row_index), values.shape[1])
        new = kept.counts[rows] == 0
        self.features = kept.with_rows(*((rows, values) if early else (rows[new], values[new])))
        self.wants_features |= bool(new.any() and (self.features.counts == 0).any())

    def _open(self, epoch: int) -> None:
        while len(self.epochs) >= self._capacity():
            self._drop_one(epoch)
        if len(self._fractions) > self._capacity():  # hand back what the tally has taken
            kept = self.trajectory()
            self._allocate()
            self._fill(kept.zero_loss_fractions, vars(kept))
        for name, unseen in _COLUMNS.items():
            self._columns[name][len(self.epochs)] = unseen
        self.epochs.append(epoch)

    def _drop_one(self, coming: int) -> None:
        """Drop the epoch that leaves the smallest gap in log time, where training is even."""
        age = np.log(np.array([*self.epochs, coming]) - (self.epochs[0] - 1))
        slot = int((age[2:-1] - age[:-3]).argmin()) + 1  # the latest stays, for the label churn
        tally = self.thinned or empty_tally(len(self.row_index), self._dtype)
        places, most = tally.classes.shape[1], self._most_places()
        if places < most and is_crowded(tally):
            tally = widened(tally, min(max(places * 3 // 2, _FEWEST_PLACES), most))
        best_other, margins = self._columns["best_other"][slot], self._columns["margins"][slot]
        add_votes(tally, predicted(best_other, margins, self.labels), self._fractions[slot])
        self.thinned = tally
        for column in (self._fractions, *self._columns.values()):
            # Flat, because NumPy then moves the later epochs down without copying them first.
            cells, width = column[slot : len(self.epochs)].numpy().reshape(-1), column.shape[1]
            cells[:-width] = cells[width:]
        del self.epochs[slot]

    def _move_rows(self, moved: Tensor) -> None:
        def spread(values: Tensor, empty: int) -> Tensor:
            result = values.new_full((len(self.row_index), *values.shape[1:]), empty)
            result[moved] = values
            return result

        kept = self.trajectory()
        self.labels, self.seen = spread(self.labels, -1), spread(self.seen, False)
        self.units = self.units and self.units.moved(moved, len(self.row_index))
        if self.features is not None:
            self.features = Features(*(spread(one, 0) for one in self.features.state().values()))
        if self.thinned is not None:
            self.thinned = Tally(*map(spread, self.thinned, (-1, 0, 0)))
        self._allocate()
        self._fractions[: len(self.epochs)] = kept.zero_loss_fractions
        for name, unseen in _COLUMNS.items():
            for slot, values in enumerate(getattr(kept, name)):
                self._columns[name][slot] = spread(values, unseen)


def _copied(tally: Tally) -> Tally:
    return Tally(*(part.clone(memory_format=torch.contiguous_format) for part in tally))
