"""From a trajectory to a verdict on each label."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import Tally, tally_votes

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


def judge(trajectory: Trajectory, window: Window, thinned: Tally | None = None) -> Verdict:
    """Judge every row. ``thinned`` holds the votes of the epochs that were not kept."""
    if isinstance(window, str):
        span = (int(trajectory.epochs[0]), int(trajectory.epochs[-1]) + 1)
    else:
        span, thinned = window, None
    voters, labels = trajectory.between(*span), trajectory.labels
    tally = tally_votes(voters.predictions(), voters.zero_loss_fractions, LEADING_CLASSES, thinned)
    classes = tally.classes.long()
    weights = (tally.weights / tally.total[:, None]).nan_to_num().float()
    own = (weights * (classes == labels[:, None])).sum(1)
    flagged = (labels >= 0) & (weights[:, 0] > own)
    judged = (labels >= 0) & (tally.total > 0)
    rival = (weights * (classes != labels[:, None])).amax(1)
    return Verdict(
        suggested=torch.where(flagged, classes[:, 0], labels),
        flagged=flagged,
        relabel=flagged,
        score=(1 + rival - own) / 2 * judged,
        mass=weights[:, 0],
        classes=classes,
        weights=weights,
        noise_rate=float(flagged.sum() / judged.sum().clamp(min=1)),
        window=span,
    )
