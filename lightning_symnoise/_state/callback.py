"""All that CRTCallback knows of a run, and its form in a checkpoint."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lightning_symnoise._errors import RecordingError
from lightning_symnoise._scoring import Window
from lightning_symnoise._state.checkpoints import opened
from lightning_symnoise._state.epoch import EpochPredictions
from lightning_symnoise._state.fingerprint import FINGERPRINT_KEYS, DatasetFingerprint
from lightning_symnoise._state.held_out import SplitRecord
from lightning_symnoise._state.history import History
from lightning_symnoise._state.keys import Keys
from lightning_symnoise._state.row_index import RowIndex

DEFAULT_NAME = "crt"
STATE_VERSION = 3
ORIGINS_KEY = "symnoise_origins"  # beside a state, where a checkpoint has it
SORTED = "sorted_by_class"  # a note that the verdict heeds too
_KEYS = Keys(
    "offset fault notes class_names window trusted_classes alters_labels label_field margin head "
    "ignore_index"
)


def state_key(name: str) -> str:
    return "CRTCallback" if name == DEFAULT_NAME else f"CRTCallback[{name}]"


@dataclass
class CallbackState:
    """A history and what surrounds it.

    Attributes:
        history, source: None until the first step.
        unfinished: The number and visits of an epoch that was interrupted.
        offset: Added to the Trainer's epoch, so that a second fit numbers on from the first.
        fault: Why the history cannot be trusted, if it cannot.
        notes: Warnings about the recording, by code.
        window, trusted_classes: The user's choices, which outlive a history.
        alters_labels: Whether the training step changes a batch's labels before its loss.
        label_field: Where the batch has the labels, which tells validation which head is meant.
        margin: Whether the loss lowers the label's logit, as ArcFace does.
        head: The name of a parameter of the layer that gives the logits, for validation to find.
        ignore_index: The loss's, where targets have parts, for a validation step that has no loss.
        held_out: For each split and loader number, its record or why there is none.
    """

    history: History | None = None
    source: DatasetFingerprint | None = None
    unfinished: tuple[int, EpochPredictions] | None = None
    offset: int = 0
    fault: str | None = None
    notes: dict[str, str] = field(default_factory=dict)
    class_names: list[str] | None = None
    window: Window = "auto"
    trusted_classes: list[int | str] = field(default_factory=list)
    alters_labels: bool = False
    label_field: tuple[Any, ...] | None = None
    margin: bool = False
    head: str | None = None
    ignore_index: int = -100
    held_out: dict[tuple[str, int], SplitRecord | str] = field(default_factory=dict)

    def forget(self) -> None:
        vars(self).update(
            vars(CallbackState(window=self.window, trusted_classes=self.trusted_classes))
        )

    def labelled_rows(self) -> dict[tuple[str, int], tuple[RowIndex, Tensor]]:
        """Of each loader that has a record, by split and number."""
        records = {("train", 0): self.history, **self.held_out}
        return {
            key: (one.row_index, one.labels)
            for key, one in records.items()
            if isinstance(one, History | SplitRecord) and len(one.row_index)
        }

    def usable_history(self) -> History:
        """The finished epochs or, while there are none, what there is of the first."""
        if self.fault is not None:
            raise RecordingError(f"This run was not recorded correctly. {self.fault}")
        history = self.history
        if history is not None and not history.epochs and self.unfinished is not None:
            history = History.from_state(history.state())
            history.add(*self.unfinished)
        if history is not None and not history.epochs and history.not_finite:
            raise RecordingError("Every logit of this run was NaN or infinite: training diverged.")
        if history is None or not history.epochs:
            raise RecordingError(
                "Nothing has been recorded yet. Pass the callback to Trainer(callbacks=[...]) and "
                "call fit; with sweep=True, let an epoch finish."
            )
        return history

    def state(self) -> dict[str, Any]:
        """Tensors and plain types only, so that it loads with ``weights_only=True``."""
        unfinished = self.unfinished
        return {
            **_KEYS.dump(self),
            "version": STATE_VERSION,
            "history": self.history and self.history.state(),
            "source": self.source and FINGERPRINT_KEYS.dump(self.source),
            "unfinished": unfinished and (unfinished[0], unfinished[1].state()),
            "notes": dict(self.notes),
            "held_out": [
                (*key, record if isinstance(record, str) else record.state())
                for key, record in self.held_out.items()
            ],
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "CallbackState":
        if state.get("version") in (1, 2):  # later versions only added fields
            state = {"held_out": [], **state, "version": STATE_VERSION}
        state = opened(state, "CRTCallback", "version", STATE_VERSION)
        history, source, unfinished = map(state.pop, ("history", "source", "unfinished"))
        held_out = {
            (split, number): record if isinstance(record, str) else SplitRecord.from_state(record)
            for split, number, record in state.pop("held_out")
        }
        return CallbackState(
            held_out=held_out,
            history=history and History.from_state(history),
            source=source and DatasetFingerprint(**FINGERPRINT_KEYS.load(source)),
            unfinished=unfinished and (unfinished[0], EpochPredictions.from_state(unfinished[1])),
            **_KEYS.load(state),
        )
