"""All that HSTEnsemble knows of its data and members, and its form in a checkpoint."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lightning_symnoise._datasets import class_numbers
from lightning_symnoise._maths import Rule, TopK
from lightning_symnoise._state.checkpoints import opened
from lightning_symnoise._state.features import Features
from lightning_symnoise._state.keys import Keys

ENSEMBLE_VERSION = 3
MAX_ENTROPY = 0.95
MAX_MEMBER_EPOCHS = 100
_MEMBER_KEYS = Keys(
    "name errors stopped flagged score classes probabilities mean_classes mean_probabilities memory"
)
_KEYS = Keys(
    "rule max_entropy noise_rate estimated transition informative num_classes class_names ids "
    "labels seen epochs open_epoch trusted_classes stopping max_member_epochs inputs_changed",
    input_checksums="witnesses",
)


@dataclass
class Member:
    """One detector's progress and latest verdict, on the CPU.

    Attributes:
        errors: Its training error after each epoch.
        stopped: None while it trains; then "consistent", "memorising", "settled", "capped" or
            "diverged".
        flagged, score, classes, probabilities: Its latest `Detection`; None before the first.
        mean_classes, mean_probabilities: Its prediction, averaged over the epochs before it
            memorised.
        memory: Tensors and plain values that the stopping rule keeps between epochs.
    """

    name: str
    errors: list[float] = field(default_factory=list)
    stopped: str | None = None
    flagged: Tensor | None = None
    score: Tensor | None = None
    classes: Tensor | None = None
    probabilities: Tensor | None = None
    mean_classes: Tensor | None = None
    mean_probabilities: Tensor | None = None
    memory: dict[str, Any] = field(default_factory=dict)

    def averaged(self) -> TopK | None:
        if self.mean_classes is None or self.mean_probabilities is None:
            return None
        return TopK(self.mean_classes, self.mean_probabilities)


@dataclass
class EnsembleState:
    """The state of an ensemble.

    Attributes:
        noise_rate: Given or estimated; None until the estimate is ready.
        estimated: Whether the noise rate is ours rather than the user's.
        transition: The estimated ``[K, K]`` matrix from true to given class, if there is one.
        informative: False if neighbouring inputs share their labels no more than by chance.
        ids, labels, seen: As in a report; None until training starts.
        epochs: How many have been judged.
        open_epoch: The Trainer's number of an epoch that was trained on but not yet judged.
        trusted_classes: By number or name, as the user gave them.
        input_checksums: Checksums of a few rows, where loading them twice gave the same.
        inputs_changed: Whether a later fit found other checksums there.
        features: The input of the first member's classifier head, after one visit to each row.
    """

    members: list[Member]
    rule: Rule
    max_entropy: float
    noise_rate: float | None
    estimated: bool
    transition: Tensor | None = None
    informative: bool = True
    num_classes: int = 0
    class_names: list[str] | None = None
    ids: Tensor | None = None
    labels: Tensor | None = None
    seen: Tensor | None = None
    epochs: int = 0
    open_epoch: int | None = None
    trusted_classes: list[int | str] = field(default_factory=list)
    stopping: str = "auto"
    max_member_epochs: int = MAX_MEMBER_EPOCHS
    input_checksums: Tensor | None = None
    inputs_changed: bool = False
    features: Features | None = None

    def trusted(self) -> tuple[int, ...]:
        return class_numbers(self.trusted_classes, self.num_classes, self.class_names)

    def active(self) -> list[int]:
        return [place for place, member in enumerate(self.members) if member.stopped is None]

    def voters(self) -> list[Member]:
        return [member for member in self.members if member.classes is not None]

    def top_ks(self) -> list[TopK]:
        pairs = ((member.classes, member.probabilities) for member in self.members)
        return [TopK(c, p) for c, p in pairs if c is not None and p is not None]

    def state(self) -> dict[str, Any]:
        """Tensors and plain types only. Tensors are replaced and never changed, so not copied."""
        members = [
            _MEMBER_KEYS.dump(one) | {"errors": list(one.errors), "memory": dict(one.memory)}
            for one in self.members
        ]
        features = self.features and self.features.state()
        return {
            **_KEYS.dump(self),
            "members": members,
            "features": features,
            "hst_version": ENSEMBLE_VERSION,
        }

    def copy(self) -> "EnsembleState":
        copied = EnsembleState.from_state(self.state())
        copied.features = self.features  # which never change, and keep what was found in them
        return copied

    @staticmethod
    def from_state(state: dict[str, Any]) -> "EnsembleState":
        if state.get("hst_version") in (1, 2):  # later versions only added fields
            state = {**state, "hst_version": ENSEMBLE_VERSION}
        state = opened(state, "HSTEnsemble", "hst_version", ENSEMBLE_VERSION)
        members = [Member(**_MEMBER_KEYS.load(member)) for member in state["members"]]
        features = (stored := state.get("features")) and Features(**stored)
        return EnsembleState(members=members, features=features, **_KEYS.load(state))


def saved_ensemble(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """What an HSTEnsemble left among a checkpoint's weights; empty for any other module."""
    state = checkpoint.get("state_dict", {}).get("_extra_state")
    return state if isinstance(state, dict) and "hst_version" in state.get("pool", {}) else {}
