"""From a trajectory to a verdict on each label."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import opinion, weigh
from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import Tally, row_chunks, tally_votes
from lightning_symnoise.functional._window import learning_curves, steady_state

Window = Literal["auto", "all"] | tuple[int, int]
LEADING_CLASSES = 4


@dataclass(frozen=True)
class Verdict:
    """What a run says of each row. Unseen and unlabelled rows are unflagged, with score 0.

    Attributes:
        suggested: ``[N]`` our best guess; never the label where a row is flagged.
        flagged: ``[N]`` whether the label looks wrong.
        relabel: ``[N]`` the flagged rows whose label we propose to replace by ``suggested``.
        score: ``[N]`` from 0 to 1; every flagged row ranks above every other.
        mass: ``[N]`` Theorem 4's mass of ``suggested`` within the window.
        classes: ``[N, M]`` the likeliest classes, -1 for an empty place.
        weights: ``[N, M]`` their weights, heaviest first, adding up to at most 1.
        noise_rate: The estimated share of wrong labels among the judged rows.
        window: The epochs that voted, from the first up to but not including the second.
        plain_rate: The share of wrong labels among the rows that the network is surest of. Only
            ``"auto"`` measures it.
        weak: Whether ``"auto"`` found the network too weak for any relabelling.
        drop: ``[N]`` the flagged rows that are surely wrong, while their class is unclear.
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
    plain_rate: float = 0.0
    weak: bool = False
    drop: Tensor | None = None


def judge(trajectory: Trajectory, window: Window, thinned: Tally | None = None) -> Verdict:
    """Judge every row. ``thinned`` holds the votes of the epochs that were not kept.

    ``"all"`` and ``(start, stop)`` flag by the paper's vote. ``"auto"`` finds the steady state,
    and flags by the mean margin within it.
    """
    labels, plain_rate, weak = trajectory.labels, 0.0, False
    if window == "auto":
        steady = steady_state(trajectory, learning_curves(trajectory))
        span = steady.start, steady.stop
        view = opinion(trajectory, *span)
        evidence = weigh(trajectory, steady, view)
        flagged = (evidence.excess > 0) & steady.learnt
        relabel, plain_rate, weak = flagged & evidence.clear, evidence.plain_rate, evidence.weak
        suggested = torch.where(flagged, view.rivals, labels)
        vote = _vote(trajectory.between(*span), suggested)
        chance = torch.sigmoid(1.5 * evidence.excess) * (1.0 if steady.learnt else 0.5)
    else:
        span = _span(trajectory, window)
        vote = _vote(trajectory.between(*span), labels, thinned if window == "all" else None)
        view = opinion(trajectory, *span)
        # Ties go to the given label, whatever order the weights were added in.
        relabel = flagged = (labels >= 0) & (vote.weights[:, 0] > vote.mass + 1e-6)
        suggested = torch.where(flagged, vote.classes[:, 0], labels)
        vote = vote._replace(mass=torch.where(flagged, vote.weights[:, 0], vote.mass))
        chance = (flagged + torch.sigmoid(-view.support)) / 2
    score = torch.where(flagged, chance.clamp(min=0.5 + 1e-6), chance.clamp(max=0.5) * view.seen)
    return Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel,
        score=score,
        mass=vote.mass,
        classes=vote.classes,
        weights=vote.weights,
        noise_rate=int(flagged.sum()) / max(1, int((view.seen | flagged).sum())),
        window=span,
        plain_rate=plain_rate,
        weak=weak,
    )


class _Vote(NamedTuple):
    classes: Tensor
    weights: Tensor
    mass: Tensor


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
        vote.classes[chunk] = tally.classes
        vote.weights[chunk] = (tally.weights / tally.total[:, None]).nan_to_num()
        vote.mass[chunk] = (own / tally.total).nan_to_num()
    return vote


def _span(trajectory: Trajectory, window: Window) -> tuple[int, int]:
    if window == "all":
        epochs = trajectory.epochs
        return (int(epochs[0]), int(epochs[-1]) + 1) if len(epochs) else (0, 0)
    if isinstance(window, str):
        raise ValueError(f'Expected window "auto", "all" or (start, stop), but got {window!r}.')
    start, stop = window
    return start, stop
