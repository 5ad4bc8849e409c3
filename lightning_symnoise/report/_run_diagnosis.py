"""Reasons to doubt the verdict on a recorded run."""

from collections.abc import Iterator, Sequence

from lightning_symnoise._scoring.verdict import Verdict, Window, began_late
from lightning_symnoise._scoring.window import steady_state
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.report._diagnosis import Advice, Note, diagnose, of_classes

_FEWEST_EPOCHS = 3
_TO_LEARN = (
    "Check that the network beats chance on held-out data. If it doesn't, train for longer, or use "
    "other features or another learning rate."
)
_TO_NARROW = "A stronger or pretrained network would narrow it."
_BY_SCORE = "Review by score from the top, or do a spot check."


def diagnose_run(
    trajectory: Trajectory,
    verdict: Verdict,
    window: Window,
    names: Sequence[str] | None,
    explained: bool = False,
) -> list[Note]:
    """``explained`` says that another warning already gives the cause of a wide range."""
    if explained:
        found = list(of_classes(verdict, trajectory.labels, names))
    else:
        advice = Advice(_TO_LEARN, _TO_NARROW, _cause(trajectory, verdict))
        found = diagnose(verdict, trajectory.labels, names, advice)
    return found if window == "auto" else [*found, *_of_window(trajectory, verdict)]


def _cause(trajectory: Trajectory, verdict: Verdict) -> Note | None:
    epochs = trajectory.epochs.tolist()
    if began_late(trajectory):
        return (
            "memorised_at_once",
            f"The record begins at epoch {epochs[0]}, when the network may have memorised wrong "
            "labels already, and those go unflagged. Record from the first epoch.",
        )
    if len(epochs) < _FEWEST_EPOCHS:
        return (
            "too_short",
            f"After {len(epochs)} epoch{'s' * (len(epochs) != 1)}, wrong labels cannot be told "
            f"from hard samples. {_BY_SCORE} Ten epochs or more may narrow the range.",
        )
    if verdict.scores.rate_range[1] == 1:
        return (
            "memorised_at_once",
            "The network did no better than chance in its first epoch, and no features were kept "
            "to check it by, so it may only have memorised the labels. Check that it does well on "
            "held-out data, and do a spot check.",
        )
    if 2 * steady_state(trajectory)[0] > epochs[-1]:
        return (
            "still_learning",
            "The network learnt most in the second half of the run, so many suspects may be "
            f"merely hard. {_BY_SCORE} A longer run may narrow the range.",
        )
    return None


def _of_window(trajectory: Trajectory, verdict: Verdict) -> Iterator[Note]:
    assert verdict.window is not None
    (start, stop), scores = verdict.window, verdict.scores
    if not (verdict.top.probabilities > 1e-3).any():
        yield (
            "no_votes",
            f"No vote has any weight in the window ({start}, {stop}): it holds no recorded "
            'epoch, or no sample reached zero loss in it. Choose another, or window="auto".',
        )
        return
    share = int(verdict.actions.flagged.sum()) / max(1, int(scores.judged.sum()))
    steady = steady_state(trajectory)
    if stop > steady[1] and share < scores.rate_range[0]:
        yield (
            "window_includes_memorisation",
            f"The network memorises its labels from about epoch {steady[1]}, and those epochs "
            f"outvote the rest: at least {scores.rate_range[0]:.1%} of the labels look wrong, and "
            f'the window ({start}, {stop}) flags {share:.1%}. Use window="auto" or '
            f"window={steady}.",
        )
