"""When a run cannot support its verdict: what went wrong, and what to do about it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import class_sizes, lost_classes
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._verdict import Verdict, Window
from lightning_symnoise.functional._vote import row_chunks
from lightning_symnoise.functional._window import STALLED, Curves, SteadyState

_Warning = tuple[str, str]
_NAMES_SHOWN = 5


def diagnose(
    trajectory: Trajectory, verdict: Verdict, window: Window, class_names: Sequence[str] | None
) -> list[tuple[str, str]]:
    """The ``(code, message)`` of each reason to doubt a verdict, the gravest first."""
    assert verdict.course is not None
    curves, steady = verdict.course
    found = list(_of_run(curves, steady, verdict))
    notes = [] if found else list(rate_notes(verdict))
    if window != "auto":
        found += _of_window(trajectory, curves, steady, verdict)
    if steady.learnt or window != "auto":
        found += _of_classes(trajectory, verdict, window, class_names)
    return found + notes


def rate_notes(verdict: Verdict) -> Iterator[_Warning]:
    if verdict.case is not None and verdict.case.blurred and verdict.noise_rate > 0.01:
        yield (
            "rate_may_be_low",
            "Many labels are close calls, as they are when people label. Errors on hard samples "
            f"pass for difficulty, so the noise rate of {verdict.noise_rate:.1%} is uncertain and "
            "may be too low. The ranking stands. To settle the rate, do a spot check.",
        )


def _of_run(curves: Curves, steady: SteadyState, verdict: Verdict) -> Iterator[_Warning]:
    """At most one warning, as each of these implies the ones after it."""
    count = len(curves.epochs)
    assert verdict.case is not None
    settled = verdict.case.settled
    if not steady.learnt and len(curves.epochs) and curves.chance < 0.02:
        yield (
            "nothing_learnt",
            f"{1 - curves.chance:.1%} of the rows have the same label, and the others are too rare "
            "to show that the network has learnt them, so it cannot judge the labels. Weight or "
            "oversample the rare classes, and check their rows by eye.",
        )
    elif not steady.learnt:
        yield (
            "nothing_learnt",
            "The network shows no sign of having learnt the classes, as opposed to single rows, "
            "so it cannot judge their labels. Check that it beats chance on held-out data. If it "
            "doesn't, train for longer, or use other features or another learning rate.",
        )
    elif (count == 1 and not (settled and verdict.case.explained > 0.7)) or (
        count == 2 and steady.pace >= STALLED and not settled
    ):
        yield (
            "too_short",
            f"After {count} epoch{'s' * (count > 1)} the loss has not levelled off. Use the "
            "ranking by score rather than the flags, or train for 10 epochs or more.",
        )
    elif _is_still_learning(curves, steady, verdict) and not settled:
        yield (
            "still_learning",
            "The network was still learning when the run ended, so many of the flagged rows are "
            "merely hard. Train for about three times as long, or review by score from the top.",
        )
    elif verdict.case.weak:
        yield (
            "weak_model",
            "The network gets many rows narrowly wrong, so many suspects have right labels, and "
            "none is relabelled. Review by score from the top. For better flags, use a stronger or "
            "pretrained network, or sweep=True if training has heavy dropout or augmentation.",
        )
    elif _memorised_at_once(curves, steady) and not settled:
        yield (
            "memorised_at_once",
            "The network fitted the labels before a steady state could be recorded, so wrong "
            "ones may have gone unflagged. Record from the first epoch of a fresh network, with "
            "a lower learning rate, a smaller network or more augmentation.",
        )
    elif _crept_to_a_fit(curves, steady, verdict) and not settled:
        yield (
            "memorised_at_once",
            "The network fitted the labels gradually, with little sign of learning the classes "
            "first, so finding no suspects doesn't show that they are right. Check that it does "
            "well on held-out data. If it doesn't, use more rows or a pretrained network.",
        )


def _is_still_learning(curves: Curves, steady: SteadyState, verdict: Verdict) -> bool:
    at_the_end = steady.stop > curves.epochs[-1] and steady.pace >= STALLED
    # The faster disagreement falls, the more of it is the network's own error.
    halfway = np.searchsorted(curves.epochs, curves.epochs[-1] / 2, side="right") - 1
    before, now = curves.disagreement[max(halfway, 0)], curves.disagreement[-1]
    improving = now < 0.8 * before or steady.caution > 0.15
    return bool(at_the_end and improving and verdict.noise_rate > 0.01)


def _memorised_at_once(curves: Curves, steady: SteadyState) -> bool:
    """Whether the labels were fitted from the start of the record, or fitted without a stall.

    Clean labels are fitted too, but by a network that does about as well on its first sight of
    a row, so the first epoch tells the two apart.
    """
    fitted = curves.disagreement < 0.02 * curves.chance
    if curves.epochs[0] > 0:
        return bool(fitted[0])
    never_stalled = steady.pace >= STALLED and fitted[:4].any()
    return bool(never_stalled and curves.disagreement[0] > 0.8 * curves.chance)


def _crept_to_a_fit(curves: Curves, steady: SteadyState, verdict: Verdict) -> bool:
    """Whether a run that found nothing went from chance to a fit as memorising does.

    A network that learns classes is soon right, or is right far more often than it expects.
    """
    slow = curves.disagreement[:2].min() > 0.6 * curves.chance and curves.caution.max() < 0.4
    fitted = curves.disagreement[-1] < 0.2 * curves.chance
    return bool(steady.pace >= STALLED and slow and fitted and verdict.noise_rate <= 0.01)


def _of_window(
    trajectory: Trajectory, curves: Curves, steady: SteadyState, verdict: Verdict
) -> Iterator[_Warning]:
    start, stop = verdict.window
    if not (verdict.weights > 1e-3).any():
        yield (
            "no_votes",
            f"No vote has any weight in the window ({start}, {stop}): it holds no recorded "
            'epoch, or no sample reached zero loss in it. Choose another, or window="auto".',
        )
        return
    if not steady.learnt or stop <= steady.stop:
        return
    inside = (curves.epochs >= steady.start) & (curves.epochs < steady.stop)
    level = float(np.median(curves.disagreement[inside]))
    share = int(verdict.flagged.sum()) / max(1, int((trajectory.labels >= 0).sum()))
    # The loss of a clean run never stalls for long, and its disagreement fades for good reason.
    if steady.pace < 0.5 and share < min(0.7 * level, level - 0.02):
        yield (
            "window_includes_memorisation",
            f"The network memorises its labels from about epoch {steady.stop}, and those epochs "
            f"outvote the rest: {level:.1%} of the labels were disputed before, and the window "
            f'({start}, {stop}) flags {share:.1%}. Use window="auto" or '
            f"window=({steady.start}, {steady.stop}).",
        )


def _of_classes(
    trajectory: Trajectory, verdict: Verdict, window: Window, names: Sequence[str] | None
) -> Iterator[_Warning]:
    classes = trajectory.num_classes
    voters = trajectory.between(*verdict.window)
    predicted, voted = torch.zeros(2, classes + 1, dtype=torch.bool)
    present = class_sizes(voters.labels, classes) > 0
    for chunk in row_chunks(len(voters.labels), 4 * len(voters.epochs)):
        part = voters.rows(chunk)
        predicted[part.predictions().long()] = True
        voted[part.labels[(part.rivals >= 0).any(0)]] = True
        if predicted[:classes][present].all():
            break
    ignored = (voted & ~predicted)[:classes]
    if ignored.any():
        yield (
            "class_never_predicted",
            f"The network never predicts {_listed(ignored, names)} in the window, so it cannot "
            "tell right from wrong labels there. Weight or oversample rare classes, or train "
            "for longer, and check those rows by eye.",
        )
    lost = lost_classes(trajectory.labels, verdict.flagged, classes) & ~ignored
    if window == "auto" and verdict.case is not None:
        lost &= verdict.case.lost
    if lost.any():
        changed = class_sizes(trajectory.labels[verdict.relabel], classes)[lost].any()
        yield (
            "class_mostly_flagged",
            f"The network disagrees with most rows of {_listed(lost, names)}, and "
            f"{'they are' if changed else 'none is'} relabelled. Such a class may "
            "be rare, hard, or the same as another. Look at its rows before changing any.",
        )


def _listed(chosen: Tensor, names: Sequence[str] | None) -> str:
    indices = chosen.nonzero()[:, 0].tolist()
    shown = ", ".join(
        repr(names[i]) if names and i < len(names) else str(i) for i in indices[:_NAMES_SHOWN]
    )
    more = len(indices) - _NAMES_SHOWN
    return f"class{'es' * (len(indices) > 1)} {shown}" + (f" and {more} more" if more > 0 else "")
