"""In-sample predictions from a run's epochs: which of them to average, and their average."""

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, Trajectory, row_chunks, sum_top_k
from lightning_symnoise._scoring.evidence import Predictions

_CLASSES = 4  # that are listed for each row
_MOST_ROWS = 200_000  # that choose the window


def steady_state(trajectory: Trajectory) -> tuple[int, int]:
    """The epochs in which the network has learnt most, and still contradicts labels most firmly.

    Learning raises the first factor and memorising lowers the second. The window runs from the
    first to the last epoch in which their product is at least half of its peak.
    """
    if not len(trajectory.epochs):
        return 0, 0
    sample = trajectory.rows(slice(None, None, 1 + len(trajectory.labels) // _MOST_ROWS))
    visits, loss, contradiction = torch.zeros(3, len(sample.epochs)).float()
    draws = torch.zeros(sample.num_classes).float()
    for chunk in row_chunks(len(sample.labels), 4 * len(sample.epochs)):
        part = sample.rows(chunk)
        seen, own, other = _probabilities(part)
        visits += seen.sum(1)
        loss += part.readings()[2].sum(1)
        contradiction += (other - own).relu_().square_().sum(1)
        # A balanced sampler changes what guessing achieves, so labels count as often as drawn.
        draws.index_add_(0, part.labels.clamp(min=0), seen.sum(0))
    entropy = torch.special.entr(draws / draws.sum()).sum()
    learnt = (1 - loss / visits / entropy).nan_to_num().clamp(min=0.01)
    merit = learnt * contradiction / visits.max().clamp(min=1)
    epochs = sample.epochs[merit >= merit.max() / 2]
    return int(epochs[0]), int(epochs[-1]) + 1


def averaged(trajectory: Trajectory, start: int, stop: int) -> Predictions:
    """The mean probabilities of a window. A row that it missed is read from all the epochs."""
    found = _average(trajectory.between(start, stop))
    missed = (~found.known & (trajectory.labels >= 0)).nonzero()[:, 0]
    for chunk in row_chunks(len(missed), len(trajectory.epochs)):
        rest = _average(trajectory.rows(rows := missed[chunk]))
        found.top.classes[rows], found.top.probabilities[rows] = rest.top
        found.own[rows] = rest.own
    return found


def _probabilities(part: Trajectory) -> tuple[Tensor, Tensor, Tensor]:
    """``[E, n]`` 1 where a row was seen, and the probabilities of its label and best other."""
    seen, margins, losses = part.readings()
    own = losses.neg_().clamp(min=-25).exp_().mul_(seen)
    return seen, own, losses.sub_(margins).clamp_(-25, 0).exp_().mul_(seen)


def _average(window: Trajectory) -> Predictions:
    rows = len(window.labels)
    top = TopK(torch.empty(rows, _CLASSES, dtype=torch.int32), torch.empty(rows, _CLASSES))
    found = Predictions(top, torch.empty(rows))
    for chunk in row_chunks(rows, 2 * len(window.epochs) + _CLASSES):
        part = window.rows(chunk)
        seen, own, other = _probabilities(part)
        visits, own = seen.sum(0).clamp(min=1), own.sum(0, keepdim=True)
        classes = torch.cat([part.labels[None], part.best_other.long()])
        tally = sum_top_k(classes.T, torch.cat([own, other]).T, window.num_classes, _CLASSES)
        top.classes[chunk], top.probabilities[chunk] = (
            tally.classes,
            tally.weights / visits[:, None],
        )
        found.own[chunk] = own[0] / visits
    return found


def onset(trajectory: Trajectory, start: int, stop: int) -> TopK:
    """Each row's likeliest class in the first half of a window, in log time.

    Every visit pulls a network towards a row's label, and so makes it less sure of just those rows
    whose label is wrong. A count of errors on the most confident rows must come before that.
    """
    middle = max(int(((start + 1) * stop) ** 0.5), start + 1)
    return TopK(*(part[:, :1].clone() for part in averaged(trajectory, start, middle).top))
