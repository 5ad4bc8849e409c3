"""Reasons to doubt an ensemble's verdict."""

from collections.abc import Iterator

from lightning_symnoise.functional._evidence import class_sizes
from lightning_symnoise.functional._pool_verdict import has_learnt
from lightning_symnoise.functional._verdict import Verdict
from lightning_symnoise.functional._weighing import Case
from lightning_symnoise.history._pool import Pool
from lightning_symnoise.report._diagnosis import _listed, rate_notes

_Warning = tuple[str, str]

OTHER_INPUTS = (
    "The rows hold other inputs than in the pool's earlier epochs, and those epochs still vote. "
    "Unless only your transforms changed, use a new HSTEnsemble."
)
# A member that settled or began to memorise above the rate was stopped in good time.
_SHORT_OF_THE_RATE = {
    None: "had not stopped when training ended, and voted as they stood. Give the Trainer more "
    "epochs.",
    "capped": "ran into max_member_epochs, and voted as they stood. Raise it, or the learning "
    "rate.",
}


def diagnose_pool(pool: Pool, verdict: Verdict) -> list[_Warning]:
    """The ``(code, message)`` of each reason, the gravest first."""
    case = verdict.case
    assert case is not None
    learnt = has_learnt(case, pool.noise_rate, pool.informative)
    return [
        *([("inputs_changed", OTHER_INPUTS)] if pool.inputs_changed else ()),
        *_of_learning(pool, verdict, case, learnt),
        *(_of_classes(pool, verdict, case) if learnt or verdict.flagged.any() else ()),
        *_of_members(pool, case),
        *(rate_notes(verdict) if learnt and not case.weak else ()),
    ]


def _of_learning(pool: Pool, verdict: Verdict, case: Case, learnt: bool) -> Iterator[_Warning]:
    if not learnt:
        sign = (
            "The members do little better than always answering with the largest class"
            if pool.informative
            else "Similar inputs share their labels no more often than by chance, and the members "
            "show no sign of having learnt more than single rows"
        )
        yield (
            "nothing_learnt",
            f"{sign}, so the pool cannot judge the labels. Check that the network beats guessing "
            "on held-out data. If it doesn't, train for longer, weight rare classes, or use other "
            "features.",
        )
    elif case.weak:
        yield (
            "weak_model",
            f"The members disagree with {case.disputed:.0%} of the labels, far more than noise "
            "explains, so many flagged rows are their own errors"
            f"{'' if verdict.relabel.any() else ' and none is relabelled'}. Use the ranking by "
            "score, and train a stronger network or for longer.",
        )


def _of_classes(pool: Pool, verdict: Verdict, case: Case) -> Iterator[_Warning]:
    labels, classes = pool.labels, pool.num_classes
    assert labels is not None
    predicted = class_sizes(verdict.classes[labels >= 0, 0], classes)
    ignored = (class_sizes(labels, classes) > 0) & (predicted == 0)
    lost = case.lost & ~ignored
    for code, chosen, text in (
        ("class_never_predicted", ignored, "The pool never predicts {}"),
        ("class_mostly_flagged", lost, "The pool disagrees with most rows of {}"),
    ):
        if chosen.any():
            changed = int(class_sizes(labels[verdict.relabel], classes)[chosen].sum())
            yield (
                code,
                f"{text.format(_listed(chosen, pool.class_names))}, and relabels "
                f"{changed or 'none'} of those rows. Such a class may be rare, hard, or the same "
                "as another. Look at its rows before changing any.",
            )


def _of_members(pool: Pool, case: Case) -> Iterator[_Warning]:
    def named(reason: str | None) -> str:
        return ", ".join(member.name for member in pool.members if member.stopped == reason)

    reasons = ["capped"] if case.settled else list(_SHORT_OF_THE_RATE)
    if parts := [f"{named(why)} {_SHORT_OF_THE_RATE[why]}" for why in reasons if named(why)]:
        yield "member_capped", " ".join(parts)
    if diverged := named("diverged"):
        yield (
            "member_diverged",
            f"{diverged} predicted NaN, and voted with their last sound epoch, if they had one. "
            "Lower the learning rate.",
        )
