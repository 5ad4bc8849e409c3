"""The paper's vote over some epochs of a trajectory, in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths.chunks import row_chunks
from lightning_symnoise._maths.crt import tally_votes
from lightning_symnoise._maths.top_k import Tally
from lightning_symnoise._maths.trajectory import Trajectory

LEADING_CLASSES = 4


class Vote(NamedTuple):
    classes: Tensor
    weights: Tensor
    mass: Tensor


def no_vote(rows: int) -> Vote:
    return Vote(torch.full((rows, 1), -1), torch.zeros(rows, 1), torch.zeros(rows))


def window_vote(voters: Trajectory, asked: Tensor, thinned: Tally | None = None) -> Vote:
    """The leading classes of the paper's vote with their shares, and the share of ``asked``."""
    rows, fractions = len(asked), voters.zero_loss_fractions
    shape = rows, LEADING_CLASSES
    vote = Vote(torch.empty(shape, dtype=torch.long), torch.empty(shape), torch.empty(rows))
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
