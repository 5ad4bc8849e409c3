"""From a trajectory to a verdict on each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._chances import mean_score
from lightning_symnoise.functional._evidence import Opinion, opinion
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import Tally, row_chunks, tally_votes
from lightning_symnoise.functional._weighing import (
    Case,
    Decision,
    Readings,
    decide,
    examine,
    is_trusted,
)
from lightning_symnoise.functional._window import (
    STALLED,
    Curves,
    SteadyState,
    learning_curves,
    steady_state,
)

Window = Literal["auto", "all"] | tuple[int, int]
LEADING_CLASSES = 4
_NO_VOTE = 1e-8  # the weight that lists a rival for which no epoch voted


@dataclass(frozen=True)
class Verdict:
    """What a run says of each row. Unseen and unlabelled rows are unflagged, with score 0.

    Attributes:
        suggested: ``[N]`` our best guess; never the label where a row is flagged.
        flagged: ``[N]`` whether the label looks wrong.
        relabel: ``[N]`` the flagged rows whose label we propose to replace by ``suggested``.
        score: ``[N]`` the probability that the label is wrong.
        mass: ``[N]`` Theorem 4's mass of ``suggested`` within the window.
        classes: ``[N, M]`` the likeliest classes, -1 for an empty place.
        weights: ``[N, M]`` their weights, heaviest first, adding up to at most 1.
        noise_rate: The mean score of the judged rows.
        window: The epochs that voted, from the first up to but not including the second.
        drop: ``[N]`` the flagged rows that are surely wrong, while their class is unclear.
        case: What the scores rest on, where they are the default rule's.
        course: The learning curves and the steady state, where the verdict is a run's.
    """

    suggested: Tensor
    flagged: Tensor
    relabel: Tensor
    score: Tensor
    mass: Tensor
    classes: Tensor
    weights: Tensor
    noise_rate: float
    window: tuple[int, int]
    drop: Tensor | None = None
    case: Case | None = None
    course: tuple[Curves, SteadyState] | None = None


def judge(
    trajectory: Trajectory,
    window: Window,
    thinned: Tally | None = None,
    trusted: Sequence[int] = (),
    brief: bool = False,
) -> Verdict:
    """Judge every row. ``thinned`` holds the votes of the epochs that were not kept.

    Scores come from the mean margin in the steady state, and so do the flags of ``"auto"``.
    ``"all"`` and ``(start, stop)`` flag by the paper's vote. A ``brief`` verdict takes no vote
    that its flags don't need, and then has mass 0 and no likeliest classes but the rival.
    """
    labels = trajectory.labels
    curves = learning_curves(trajectory)
    steady = steady_state(trajectory, curves)
    span = (steady.start, steady.stop) if window == "auto" else _span(trajectory, window)
    view = opinion(trajectory, steady.start, steady.stop)
    case = examine(_readings(trajectory, steady, view), trajectory.num_classes, trusted)
    decision = _decided(case, steady, view)
    if window == "auto":
        flagged, relabel, drop = decision.flagged, decision.relabel, decision.drop
        suggested = torch.where(flagged, view.rivals, labels)
        vote = _no_vote(len(labels)) if brief else _vote(trajectory.between(*span), suggested)
    else:
        vote = _vote(trajectory.between(*span), labels, thinned if window == "all" else None)
        # Ties go to the given label, whatever order the weights were added in.
        outvoted = vote.weights[:, 0] > vote.mass + 1e-6
        relabel = flagged = (labels >= 0) & outvoted & ~is_trusted(labels, trusted)
        suggested, drop = torch.where(flagged, vote.classes[:, 0], labels), None
        vote = vote._replace(mass=torch.where(flagged, vote.weights[:, 0], vote.mass))
    _list_rivals(vote, view.rivals)
    return Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel,
        score=decision.score,
        mass=vote.mass,
        classes=vote.classes,
        weights=vote.weights,
        noise_rate=mean_score(decision.score, view.seen),
        window=span,
        drop=drop,
        case=case,
        course=(curves, steady),
    )


def _readings(trajectory: Trajectory, steady: SteadyState, view: Opinion) -> Readings:
    # A row's own label pulls on it at every visit, so plain errors are counted early.
    stop = steady.start * 3 // 2 + 1
    onset = view if stop >= steady.stop else opinion(trajectory, steady.start, stop)
    labels, left = trajectory.labels, -torch.expm1(-view.losses)
    return Readings(
        labels=labels,
        rivals=view.rivals,
        margins=view.support,
        clarity=((-view.losses - view.margins).exp() / left.clamp(min=1e-4)).clamp(max=1),
        predicted=torch.where((onset.margins < 0) & (onset.rivals >= 0), onset.rivals, labels),
        sureness=-onset.losses - onset.margins.clamp(max=0),
    )


def _decided(case: Case, steady: SteadyState, view: Opinion) -> Decision:
    """The default rule, held back by what the loss curve shows."""
    # Wrong labels stall the loss. A low floor under a loss that still falls is slow learning.
    stall = 100 * case.floor / max(steady.pace + 8 * steady.caution, 0.05)
    decision = decide(case, stall**3 / 100 + min(case.floor, 0.002) if steady.learnt else 0.0)
    if steady.pace < STALLED:
        return decision
    # Until the loss stalls, a close call may yet be learnt, and so may a lost class, whose rows
    # now draw wrong suggestions from every other.
    deep = (view.margins < -1) & ~case.lost.any() & case.settled
    return decision._replace(relabel=decision.relabel & deep, drop=torch.zeros_like(deep))


class _Vote(NamedTuple):
    classes: Tensor
    weights: Tensor
    mass: Tensor


def _no_vote(rows: int) -> _Vote:
    return _Vote(torch.full((rows, 1), -1), torch.zeros(rows, 1), torch.zeros(rows))


def _vote(voters: Trajectory, asked: Tensor, thinned: Tally | None = None) -> _Vote:
    """The leading classes of the paper's vote with their shares, and the share of ``asked``."""
    rows, fractions = len(asked), voters.zero_loss_fractions
    shape = rows, LEADING_CLASSES
    vote = _Vote(torch.empty(shape, dtype=torch.long), torch.empty(shape), torch.empty(rows))
    for chunk in row_chunks(rows, len(voters.epochs) + LEADING_CLASSES):
        predictions, wanted = voters.rows(chunk).predictions(), asked[chunk]
        earlier = None if thinned is None else Tally(*(part[chunk] for part in thinned))
        tally = tally_votes(predictions, fractions, LEADING_CLASSES, earlier)
        places = (tally.classes == wanted[:, None]) & (wanted >= 0)[:, None]
        own = (tally.weights * places).sum(1)
        # A class that found no place may still have had votes.
        out = (~places.any(1) & (tally.classes[:, -1] >= 0) & (wanted >= 0)).nonzero()[:, 0]
        own[out] = (fractions[:, wanted[out]] * (predictions[:, out] == wanted[out])).sum(
            0, dtype=own.dtype
        )
        if earlier is not None:
            own[out] += (earlier.weights[out] * (earlier.classes[out] == wanted[out, None])).sum(1)
        vote.classes[chunk] = tally.classes
        vote.weights[chunk] = (tally.weights / tally.total[:, None]).nan_to_num()
        vote.mass[chunk] = (own / tally.total).nan_to_num()
    return vote


def _list_rivals(vote: _Vote, rivals: Tensor) -> None:
    """Give each row's rival the first empty place, if it has no place yet."""
    unlisted = (rivals >= 0) & (vote.classes != rivals[:, None]).all(1) & (vote.classes[:, -1] < 0)
    rows = unlisted.nonzero()[:, 0]
    places = (vote.classes[rows] >= 0).sum(1)
    vote.classes[rows, places], vote.weights[rows, places] = rivals[rows], _NO_VOTE


def _span(trajectory: Trajectory, window: Window) -> tuple[int, int]:
    if window == "all":
        epochs = trajectory.epochs
        return (int(epochs[0]), int(epochs[-1]) + 1) if len(epochs) else (0, 0)
    if isinstance(window, str):
        raise ValueError(f'Expected window "auto", "all" or (start, stop), but got {window!r}.')
    start, stop = window
    return start, stop
