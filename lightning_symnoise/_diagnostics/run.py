"""Reasons to doubt the verdict on a recorded run."""

from collections.abc import Iterator, Sequence

import torch

from lightning_symnoise._diagnostics.common import Advice, Note, diagnose, of_classes
from lightning_symnoise._maths import Trajectory, sample_of
from lightning_symnoise._scoring import Verdict, Window, began_late, steady_state
from lightning_symnoise._state import History, lost_votes

_SIGNS = torch.tensor([-1, 1])

_FEWEST_EPOCHS = 3
_FEWEST_ROWS, _MOST_ROWS, _LAST_EPOCHS, _LEAST_CORRELATION = 100, 4096, 8, 0.1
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


def _margins_are_unrelated(trajectory: Trajectory) -> bool:
    """Within each class, from one of the last epochs to the next."""
    rows = trajectory.rows(sample_of(len(trajectory.labels), _MOST_ROWS))
    margins, seen = rows.margins[-_LAST_EPOCHS:].float(), rows.best_other[-_LAST_EPOCHS:] >= 0
    kept = (seen & margins.isfinite()).all(0) & (rows.labels >= 0)
    if len(margins) < _FEWEST_EPOCHS or kept.sum() < _FEWEST_ROWS:
        return False
    margins, classes = margins[:, kept], rows.labels[kept].unique(return_inverse=True)[1]
    sums = margins.new_zeros(len(margins), int(classes.max()) + 1).index_add_(1, classes, margins)
    margins -= (sums / classes.bincount())[:, classes]
    margins /= margins.norm(dim=1, keepdim=True)  # NaN where all are alike, which is no sign
    return bool((margins[1:] * margins[:-1]).sum(1).mean() < _LEAST_CORRELATION)


def not_finite(history: History) -> dict[str, str]:
    notes = {}
    if history.not_finite:
        notes["not_finite"] = (
            f"{history.not_finite:,} predictions were NaN or infinite and did not vote. If there "
            "are many, training diverged: lower the learning rate or check the inputs."
        )
    return notes


def diagnose_recording(history: History, window: Window, verdict: Verdict) -> dict[str, str]:
    notes = not_finite(history)
    if history.num_classes == 2 and (given := history.labels[history.seen]).unique().equal(_SIGNS):
        notes["signed_labels"] = (
            f"No row has label 0, and {int((given < 0).sum()):,} rows count as unlabelled, as "
            "negative "
            'labels do. If the classes are -1 and 1, return "labels": labels > 0 under "symnoise", '
            "or from the sweep function."
        )
    if _margins_are_unrelated(history.trajectory()):
        notes["rows_change"] = (
            "How well a row fits its label in one epoch says nothing of the next. Either the "
            "dataset gives another sample for the same index each time, or augmentation hides "
            "the samples, and then the suspects mean nothing. For the first, put each sample's "
            'own id in the batch and return it as "ids" under "symnoise".'
        )
    thinned = history.thinned
    if thinned is not None and not isinstance(window, str):
        start, stop = max(window[0], history.epochs[0]), min(window[1], history.epochs[-1] + 1)
        kept = sum(start <= epoch < stop for epoch in history.epochs)
        if kept < stop - start:
            notes["history_thinned"] = (
                f"Only {kept} of the window's {stop - start} epochs were kept, and only they "
                "voted. Raise max_history_mb to keep more."
            )
    if thinned is not None and window == "all" and (lost := lost_votes(thinned)).any():
        # The lost votes are among those that no listed class got.
        weights = verdict.top.probabilities[lost]
        close = weights[:, 0] - weights[:, 1] <= 1 + 1e-5 - weights.sum(1)
        notes["history_thinned"] = (
            f"{len(weights):,} rows were predicted as more than {thinned.weights.shape[1]} "
            "classes, and their lightest votes were not kept. Their mass may be too low, and up "
            f"to {int(close.sum()):,} of them may have the wrong class. Raise max_history_mb to "
            "count every vote."
        )
    return notes
