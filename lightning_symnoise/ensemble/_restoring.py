"""Reconcile a checkpoint's ensemble with the one that it is loaded into."""

import warnings
from typing import Any

from lightning_symnoise._state import MAX_ENTROPY, MAX_MEMBER_EPOCHS, EnsembleState


def restored(state: dict[str, Any], present: EnsembleState) -> EnsembleState:
    """The saved ensemble, with a warning for each setting of ``present`` that it overrides."""
    saved = EnsembleState.from_state(state)
    before, now = ([member.name for member in ensemble.members] for ensemble in (saved, present))
    if before != now:
        raise ValueError(
            f"The checkpoint's members are {before}, but this ensemble's are {now}. Build the same "
            "members, or pass the same substrate=."
        )
    given = None if present.estimated else present.noise_rate
    for name, asked, default in (
        ("noise_rate", given, None),
        ("rule", present.rule, "auto"),
        ("max_entropy", present.max_entropy, MAX_ENTROPY),
    ):
        if asked not in (default, kept := getattr(saved, name)):
            warnings.warn(
                f"HSTEnsemble keeps the checkpoint's {name}={kept!r} and ignores {asked!r}. "
                "report() takes another rule or max_entropy; another noise rate needs a new "
                "ensemble.",
                stacklevel=2,
            )
    # These undo no epoch that has been trained, so they can change.
    if present.stopping != "auto":
        saved.stopping = present.stopping
    if present.max_member_epochs != MAX_MEMBER_EPOCHS:
        saved.max_member_epochs = present.max_member_epochs
    saved.trusted_classes = present.trusted_classes or saved.trusted_classes
    return saved
