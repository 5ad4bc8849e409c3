"""Delora's second opinion on each label: the user's function, or a vote of neighbours."""

from collections.abc import Callable, Sequence

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise.detectors._types import Sweep

Labeller = Callable[[list[int]], Sequence[int] | Tensor]

_NEIGHBOURS = 20
_MOST_VOTERS = 20_000  # keeps the cost linear in the rows
_AT_ONCE = 512


def ask(labeller: Labeller, rows: Tensor, sweep: Sweep) -> Tensor:
    """The function's classes for these rows; -1 where it has none."""
    answers = torch.zeros_like(rows)
    # A service costs money, and may answer each process otherwise.
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        reply = labeller(rows.tolist())
        wanted = (
            f"The labeller must return one whole number below {sweep.num_classes} for each of the "
            f"{len(rows):,} rows, or a negative one for no answer"
        )
        try:
            given = torch.as_tensor(reply).to(rows.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{wanted}, but returned {reply!r:.60}.") from error
        whole = given.shape == rows.shape and not given.is_floating_point()
        if not whole or (given >= sweep.num_classes).any():
            raise ValueError(f"{wanted}, but returned {reply!r:.60}.")
        answers = given.long().clamp(min=-1)
    return sweep.total(answers)


def neighbour_vote(features: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """The commonest label among each row's nearest others by cosine; -1 if it has none."""
    features = F.normalize(features - features.mean(0))
    voters = torch.randperm(len(labels))[:_MOST_VOTERS].to(labels.device)
    theirs = features[voters]
    # More neighbours than half of a class has rows would outvote it.
    count = min(_NEIGHBOURS, max(1, len(voters) // (2 * len(labels.unique()))), len(voters) - 1)
    answers = torch.full_like(labels, -1)
    if count:
        for rows in torch.arange(len(labels), device=labels.device).split(_AT_ONCE):
            alike = (features[rows] @ theirs.T).masked_fill_(rows[:, None] == voters, -2)
            nearness, nearest = alike.topk(count)
            votes = nearness.new_zeros(len(rows), num_classes)
            # Each vote is about 1, and nearness breaks ties.
            votes.scatter_add_(1, labels[voters[nearest]], 1 + nearness / (2 * count))
            answers[rows] = votes.argmax(1)
    return answers
