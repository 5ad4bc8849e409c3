"""Reasons to doubt an ensemble's verdict."""

from collections.abc import Iterator

from lightning_symnoise._diagnostics.common import Advice, Note, diagnose, is_wide
from lightning_symnoise._scoring import Verdict
from lightning_symnoise._state import EnsembleState

_ADVICE = Advice(
    to_learn="Check that the network beats guessing on held-out data. If it doesn't, train for "
    "longer, weight rare classes, or use other features.",
    to_narrow="A stronger network or a longer run would narrow it.",
)
OTHER_INPUTS = (
    "The rows hold other inputs than in the ensemble's earlier epochs, and those epochs still "
    "vote. Unless only your transforms changed, use a new HSTEnsemble."
)
# A member that settled or began to memorise above the rate was stopped in good time.
_SHORT_OF_THE_RATE = {
    None: "had not stopped when training ended, and voted as they stood. Give the Trainer more "
    "epochs.",
    "capped": "ran into max_member_epochs, and voted as they stood. Raise it, or the learning "
    "rate.",
}


def diagnose_ensemble(ensemble: EnsembleState, verdict: Verdict) -> list[Note]:
    """The gravest first."""
    assert ensemble.labels is not None
    return [
        *([("inputs_changed", OTHER_INPUTS)] if ensemble.inputs_changed else ()),
        *diagnose(verdict, ensemble.labels, ensemble.class_names, _ADVICE),
        *_of_members(ensemble, is_wide(verdict.scores)),
    ]


def _of_members(ensemble: EnsembleState, in_doubt: bool) -> Iterator[Note]:
    def named(reason: str | None) -> str:
        return ", ".join(member.name for member in ensemble.members if member.stopped == reason)

    reasons = list(_SHORT_OF_THE_RATE) if in_doubt else ["capped"]
    if parts := [f"{named(why)} {_SHORT_OF_THE_RATE[why]}" for why in reasons if named(why)]:
        yield "member_capped", " ".join(parts)
    if diverged := named("diverged"):
        yield (
            "member_diverged",
            f"{diverged} overflowed or predicted NaN, and voted with their last sound epoch, if "
            "they had one. Lower the learning rate.",
        )
