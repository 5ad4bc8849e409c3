"""Scores and actions together, with the classes that a report lists for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from lightning_symnoise._maths import (
    LEADING_CLASSES,
    Tally,
    TopK,
    Trajectory,
    is_trusted,
    no_vote,
    row_chunks,
    usual_torch,
    window_vote,
)
from lightning_symnoise._scoring.evidence import Evidence, Predictions
from lightning_symnoise._scoring.policy import Actions, choose_actions
from lightning_symnoise._scoring.scorer import Scores, has_skill, score
from lightning_symnoise._scoring.window import averaged, onset, steady_state

Window = Literal["auto", "all"] | tuple[int, int]
_NO_VOTE = 1e-8  # the weight that lists a class for which no epoch voted


@dataclass(frozen=True)
class Verdict:
    """What an entry point says of each row.

    Attributes:
        top: The likeliest classes, and weights that add up to at most 1.
        mass: ``[N]`` the weight of the suggested class.
        window: Of a run, the epochs that voted, from the first up to but not including the second.
    """

    scores: Scores
    actions: Actions
    top: TopK
    mass: Tensor
    window: tuple[int, int] | None = None

    @staticmethod
    def listing(top: TopK, scores: Scores, actions: Actions) -> "Verdict":
        shown = TopK(*(part[:, :LEADING_CLASSES] for part in top))
        return Verdict(scores, actions, shown, top.of(actions.suggested))


@usual_torch()
def judge(evidence: Evidence) -> Verdict:
    """Each row lists its posterior over the true class."""
    scores, labels = score(evidence), evidence.labels
    classes = torch.cat([labels[:, None].int(), scores.others.classes], 1)
    wrong = scores.chance[:, None]
    weights = torch.cat([1 - wrong, wrong * scores.others.probabilities], 1)
    # An unlabelled row has no posterior, and lists what the first model predicts.
    unlabelled, first = ~scores.judged, evidence.models[0].top
    places = min(first.classes.shape[1], classes.shape[1])
    weights[unlabelled] = 0
    classes[unlabelled, :places] = first.classes[unlabelled, :places].int()
    weights[unlabelled, :places] = first.probabilities[unlabelled, :places].float()
    for chunk in row_chunks(len(labels), 8):
        weights[chunk], order = weights[chunk].sort(dim=1, descending=True, stable=True)
        classes[chunk] = classes[chunk].gather(1, order).masked_fill(weights[chunk] == 0, -1)
    actions = choose_actions(scores, labels, evidence.num_classes)
    actions.suggested[labels < 0] = classes[labels < 0, 0].long()
    return Verdict.listing(TopK(classes, weights), scores, actions)


@usual_torch()
def judge_run(
    trajectory: Trajectory,
    held_out: Sequence[Predictions] = (),
    window: Window = "auto",
    *,
    thinned: Tally | None = None,
    trusted: Sequence[int] = (),
    suspect_order: bool = False,
    brief: bool = False,
) -> Verdict:
    """Each row lists the paper's vote, which also flags unless the window is ``"auto"``.

    Args:
        thinned: The votes of the epochs that were not kept.
        suspect_order: Whether the order of the rows gave their labels away.
        brief: Take no vote that the flags don't need, and list no classes.
    """
    labels, classes, steady = trajectory.labels, trajectory.num_classes, steady_state(trajectory)
    scores = score(run_evidence(trajectory, steady, held_out, trusted))
    if suspect_order or not (held_out or _learnt_at_first_sight(trajectory)):
        scores = scores.unbounded()
    elif began_late(trajectory):
        scores = replace(scores, rate_range=(scores.rate_range[0], 1.0))
    actions, span = choose_actions(scores, labels, classes), _span(trajectory, window, steady)
    voters = trajectory.between(*span)
    if window == "auto":
        vote = no_vote(len(labels)) if brief else window_vote(voters, actions.suggested)
    else:
        vote = window_vote(voters, labels, thinned if window == "all" else None)
        # Ties go to the given label, whatever order the weights were added in.
        outvoted = vote.weights[:, 0] > vote.mass + 1e-6
        flagged = (labels >= 0) & outvoted & ~is_trusted(labels, trusted)
        actions = by_rule(actions, labels, flagged, vote.classes[:, 0], flagged)
        vote = vote._replace(mass=torch.where(flagged, vote.weights[:, 0], vote.mass))
    top = TopK(vote.classes, vote.weights)
    _list_too(top, scores.best_other.long())
    return Verdict(scores, actions, top, vote.mass, span)


def run_evidence(
    trajectory: Trajectory,
    steady: tuple[int, int],
    held_out: Sequence[Predictions],
    trusted: Sequence[int] = (),
) -> Evidence:
    mean, early = averaged(trajectory, *steady), onset(trajectory, *steady)
    return Evidence(trajectory.labels, trajectory.num_classes, held_out, mean, trusted, early)


def by_rule(
    default: Actions, labels: Tensor, flagged: Tensor, other: Tensor, relabel: Tensor
) -> Actions:
    """The actions of one of the paper's rules, or of a detector's own, which drop no row."""
    return default._replace(
        suggested=torch.where(flagged, other, labels),
        flagged=flagged,
        relabel=relabel & flagged & (other >= 0),
        drop=torch.zeros_like(flagged),
    )


def began_late(trajectory: Trajectory) -> bool:
    """Whether the network had been trained on these labels before anything was recorded."""
    return bool((trajectory.epochs[:1] > 1).any())


def _learnt_at_first_sight(trajectory: Trajectory) -> bool:
    """Memorising also looks like skill, but not in the epoch that meets a row first."""
    first = int(trajectory.epochs[0]) if len(trajectory.epochs) else 0
    predictions = averaged(trajectory.between(first, first + 1), first, first + 1)
    return has_skill(Evidence(trajectory.labels, trajectory.num_classes, [predictions]))


def _span(trajectory: Trajectory, window: Window, steady: tuple[int, int]) -> tuple[int, int]:
    if window == "all":
        epochs = trajectory.epochs
        return (int(epochs[0]), int(epochs[-1]) + 1) if len(epochs) else (0, 0)
    return steady if window == "auto" else window


def _list_too(top: TopK, classes: Tensor) -> None:
    """Give one class of each row the first empty place, if it has no place yet."""
    unlisted = (classes >= 0) & (top.classes != classes[:, None]).all(1) & (top.classes[:, -1] < 0)
    rows = unlisted.nonzero()[:, 0]
    places = (top.classes[rows] >= 0).sum(1)
    top.classes[rows, places], top.probabilities[rows, places] = classes[rows], _NO_VOTE
