"""The epochs of one run on one data set."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_symnoise._errors import RecordingError
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import Tally, tally_votes, zero_loss_fractions
from lightning_symnoise.history._roster import Roster
from lightning_symnoise.history._visits import Visits

FEWEST_EPOCHS, MOST_EPOCHS = 16, 2000
_FEWEST_PLACES, _PLACE_BYTES = 4, 10
_COLUMNS = {"rivals": -1, "margins": 0, "losses": 0}  # and what each holds for an unseen row


class LabelsChangedError(RecordingError):
    """A row came with another label than before."""


@dataclass(frozen=True)
class Settings:
    """``tolerance`` picks the definition of z: None for "classified correctly", else a loss."""

    budget_mb: float
    tolerance: float | None


class History:
    """Keeps epochs until the budget is full, and from then on drops one for each that is added.

    A dropped epoch's votes go into ``thinned``, so the paper's formula still counts them.
    """

    def __init__(self, roster: Roster, num_classes: int, settings: Settings) -> None:
        self.roster = roster
        self.num_classes = num_classes
        self.settings = settings
        self.labels = torch.full((len(roster),), -1)
        self.seen = torch.zeros(len(roster), dtype=torch.bool)
        self.epochs: list[int] = []
        self.thinned: Tally | None = None
        self.not_finite = 0
        self._dtype = next(
            dtype
            for dtype in (torch.int8, torch.int16, torch.int32)
            if num_classes <= torch.iinfo(dtype).max
        )
        self._allocate()

    def trajectory(self) -> Trajectory:
        """A view of the kept epochs, good until the next one is added."""
        kept = len(self.epochs)
        return Trajectory(
            labels=self.labels,
            epochs=torch.tensor(self.epochs, dtype=torch.long),
            zero_loss_fractions=self._fractions[:kept],
            **{name: column[:kept] for name, column in self._columns.items()},
        )

    def add(self, epoch: int, visits: Visits) -> None:
        """Record an epoch, or more of the latest one. A row's first visit in an epoch counts.

        Later visits have already been trained on, and DDP's padding is one of them.
        """
        rows, moved = self.roster.admit(visits)
        if moved is not None:
            self._move_rows(moved)
        self._learn_labels(rows, visits.labels)
        finite = visits.rivals >= 0
        self.not_finite += int((~finite).sum())
        if not finite.any():
            return
        if self.epochs[-1:] != [epoch]:
            self._open(epoch)
        slot = len(self.epochs) - 1
        rivals, margins, losses = (column[slot] for column in self._columns.values())
        order = torch.arange(len(visits)).masked_fill(~finite, len(visits))
        first = torch.full_like(self.labels, len(visits)).scatter_reduce_(0, rows, order, "amin")
        new = (first < len(visits)) & (rivals < 0)
        first.clamp_(max=len(visits) - 1)
        # The tolerance is compared before the losses are rounded to float16.
        exact_losses = torch.where(new, visits.losses[first], losses)
        rivals.copy_(torch.where(new, visits.rivals[first], rivals))
        margins.copy_(torch.where(new, visits.margins[first], margins))
        losses.copy_(exact_losses)
        tolerance = self.settings.tolerance
        self._fractions[slot] = zero_loss_fractions(
            margins >= 0 if tolerance is None else exact_losses <= tolerance,
            self.labels.masked_fill(rivals < 0, -1),
            self.num_classes,
        )

    def state(self) -> dict[str, Any]:
        kept, thinned = self.trajectory(), self.thinned
        return {
            "ids": self.roster.ids,
            "positions": self.roster.positions,
            "labels": self.labels,
            "seen": self.seen.clone(),
            "epochs": kept.epochs,
            "zero_loss_fractions": kept.zero_loss_fractions.clone(),
            **{name: getattr(kept, name).clone() for name in _COLUMNS},
            "thinned": None if thinned is None else thinned._asdict(),
            "not_finite": self.not_finite,
            "budget_mb": self.settings.budget_mb,
            "tolerance": self.settings.tolerance,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "History":
        fractions = state["zero_loss_fractions"]
        history = History(
            Roster(state["ids"], state["positions"]),
            fractions.shape[1],
            Settings(state["budget_mb"], state["tolerance"]),
        )
        history.labels, history.seen = state["labels"], state["seen"].clone()
        history.epochs, history.not_finite = state["epochs"].tolist(), state["not_finite"]
        history.thinned = state["thinned"] and Tally(**state["thinned"])
        history._allocate()
        history._fractions[: len(fractions)] = fractions
        for name, column in history._columns.items():
            column[: len(fractions)] = state[name]
        return history

    def _capacity(self) -> int:
        epoch_bytes = len(self.roster) * (self._dtype.itemsize + 4) + 4 * self.num_classes
        fitting = int(self.settings.budget_mb * 2**20 / epoch_bytes)
        return min(max(fitting, FEWEST_EPOCHS), MOST_EPOCHS)

    def _allocate(self) -> None:
        # Memory that is never written costs nothing, so a short run pays only for its epochs.
        slots = max(self._capacity(), len(self.epochs))
        self._fractions = torch.empty(slots, self.num_classes, dtype=torch.float32)
        self._columns = {
            name: torch.empty(slots, len(self.roster), dtype=dtype)
            for name, dtype in zip(_COLUMNS, (self._dtype, torch.half, torch.half), strict=True)
        }

    def _learn_labels(self, rows: Tensor, given: Tensor) -> None:
        labels = torch.where(self.seen, self.labels, self.labels.scatter(0, rows, given))
        changed = (labels[rows] != given).nonzero()[:, 0]
        if len(changed):
            row = int(rows[changed[0]])
            name = self.roster.ids[row]
            raise LabelsChangedError(
                f"{len(rows[changed].unique())} samples came with more than one label: sample "
                f"{name} had {int(labels[row])} and {int(given[changed[0]])}. Either labels change "
                "during training, or rows are reordered on their way to the loss, or ids are not "
                'unique. For reordered rows, return {"loss": loss, "symnoise": {"ids": ids}} from '
                "training_step; for mixup, use CRTCallback(sweep=True)."
            )
        self.labels = labels
        self.seen[rows] = True

    def _open(self, epoch: int) -> None:
        while len(self.epochs) >= self._capacity():
            self._drop_one(epoch)
        for name, unseen in _COLUMNS.items():
            self._columns[name][len(self.epochs)] = unseen
        self.epochs.append(epoch)

    def _drop_one(self, coming: int) -> None:
        """Drop the epoch that leaves the smallest gap in log time, where training is even."""
        age = (torch.tensor([*self.epochs, coming]) - self.epochs[0] + 1).double().log()
        slot = int((age[2:-1] - age[:-3]).argmin()) + 1  # the latest stays, for the label churn
        dropped = self.trajectory().between(self.epochs[slot], self.epochs[slot] + 1)
        fitting = int(self.settings.budget_mb * 2**20 / 4 / (len(self.roster) * _PLACE_BYTES))
        places = min(self.num_classes, max(fitting, _FEWEST_PLACES))
        self.thinned = tally_votes(
            dropped.predictions(), dropped.zero_loss_fractions, places, self.thinned
        )
        del self.epochs[slot]
        for column in (self._fractions, *self._columns.values()):
            for later in range(slot, len(self.epochs)):
                column[later] = column[later + 1]

    def _move_rows(self, moved: Tensor) -> None:
        def spread(values: Tensor, empty: int) -> Tensor:
            result = values.new_full((len(self.roster), *values.shape[1:]), empty)
            result[moved] = values
            return result

        kept = self.trajectory()
        self.labels, self.seen = spread(self.labels, -1), spread(self.seen, False)
        if self.thinned is not None:
            self.thinned = Tally(*map(spread, self.thinned, (-1, 0, 0)))
        self._allocate()
        self._fractions[: len(self.epochs)] = kept.zero_loss_fractions
        for name, unseen in _COLUMNS.items():
            self._columns[name][: len(self.epochs)] = spread(getattr(kept, name).T, unseen).T
