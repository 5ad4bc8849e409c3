"""Which labels the steady state contradicts: each row's mean margin, and where to cut."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import leading, row_chunks
from lightning_symnoise.functional._window import STALLED, SteadyState

# The surest share of each predicted class. The network hardly ever errs there, so a label that
# disagrees is a "plain" error, and their rate is a floor under the noise rate.
_SURE = 0.4
# Contradictions that are merely close calls have a mean margin of about minus this.
_CLOSE_CALL = 1.6
_DEEP = _CLOSE_CALL + 0.2
# The share of rows, beyond the plain errors, that a weak network disagrees with.
_WEAK = 0.15


@dataclass(frozen=True)
class Opinion:
    """What some epochs think of each row, on average. All are ``[N]``.

    Attributes:
        seen: Whether the row has a label and a prediction.
        rivals: The likeliest other class that some row has, or -1.
        margins: The mean margin of the label.
        losses: The mean loss of the label.
    """

    seen: Tensor
    rivals: Tensor
    margins: Tensor
    losses: Tensor

    @property
    def support(self) -> Tensor:
        """The margin, with the loss to part the rows that float16 has tied."""
        return self.margins - 0.01 * self.losses


@dataclass(frozen=True)
class Evidence:
    """The case against each row of an `Opinion`.

    Attributes:
        excess: ``[N]`` how far the row lies past the cut, in logits. Positive is suspect.
        clear: ``[N]`` whether a suspect is wrong clearly enough to take its rival's label.
        plain_rate: The share of wrong labels among the rows that the network is surest of.
        weak: Whether the network has settled at getting many rows narrowly wrong.
    """

    excess: Tensor
    clear: Tensor
    plain_rate: float
    weak: bool = False


def opinion(trajectory: Trajectory, start: int, stop: int) -> Opinion:
    """Average the epochs of a window. A row that they all missed is read from the nearest ones."""
    labels, epochs = trajectory.labels, trajectory.epochs
    present = class_sizes(labels, trajectory.num_classes) > 0
    result = _average(trajectory.between(start, stop), present)
    reach = 1
    while len(epochs) and (start > epochs[0] or stop <= epochs[-1]):
        missed = (~result.seen & (labels >= 0)).nonzero()[:, 0]
        if len(missed) == 0:
            break
        start, stop, reach = start - reach, stop + reach, 2 * reach
        wider = trajectory.between(start, stop)
        for chunk in row_chunks(len(missed), len(wider.epochs)):
            rows = missed[chunk]
            rest = _average(wider.rows(rows), present)
            result.seen[rows], result.rivals[rows] = rest.seen, rest.rivals
            result.margins[rows], result.losses[rows] = rest.margins, rest.losses
    return result


def class_sizes(labels: Tensor, num_classes: int) -> Tensor:
    """``[K]`` how many rows have each label. Blanks don't count."""
    return labels[labels >= 0].bincount(minlength=num_classes)


def lost_classes(labels: Tensor, doubted: Tensor, num_classes: int) -> Tensor:
    """``[K]`` the classes with most of their rows doubted, and far more than the rest have."""
    sizes = class_sizes(labels, num_classes)
    counts = class_sizes(labels[doubted], num_classes)
    overall = counts.sum() / sizes.sum().clamp(min=1)
    return counts > (overall + 0.3).clamp(0.6, 0.9) * sizes


def weigh(trajectory: Trajectory, steady: SteadyState, view: Opinion) -> Evidence:
    """Cut the ranking by mean margin without any true label. ``view`` is the window's opinion."""
    excess = torch.full_like(view.margins, -torch.inf)
    clear = torch.zeros_like(view.seen)
    judged = (view.rivals >= 0).nonzero()[:, 0]
    if len(judged) == 0:
        return Evidence(excess, clear, 0.0)
    classes = trajectory.num_classes
    labels, rivals = trajectory.labels[judged], view.rivals[judged]

    # A row's own label pulls on it at every visit, so plain errors are counted early.
    onset = opinion(trajectory, steady.start, min(steady.stop, steady.start * 3 // 2 + 1))
    early = onset.margins[judged]
    predicted = torch.where((early < 0) & (onset.rivals[judged] >= 0), onset.rivals[judged], labels)
    surprise = onset.losses[judged] + early.clamp(max=0)
    sure = surest(predicted, -surprise, _SURE)
    plain = sure & (predicted != labels)

    flow = Flow(predicted[plain], labels[plain], class_sizes(predicted[sure], classes))
    shift = flow.shift(labels, rivals)
    margins = view.support[judged] - shift

    floor = int(plain.sum()) / int(sure.sum())
    disputed = int((early < shift).sum()) / len(judged)
    cut, firm = _cut(margins, floor, disputed, steady)
    # Such a network errs on its surest rows too, so the floor no longer vouches for any flag.
    weak = steady.pace < STALLED and disputed - floor > _WEAK and _depth(margins) < _DEEP
    firm &= not weak
    excess[judged] = cut - margins

    # A class gives up only as many rows as its plain errors account for, with room for chance.
    found = class_sizes(labels[plain], classes)
    budget = 1.2 * (found + 2 * found.sqrt()) / _SURE
    lost = lost_classes(labels, margins < max(cut, 0), classes)
    budget[lost] = 0
    # Until the loss stalls, a close call may yet be learnt, and so may a lost class, whose rows
    # now draw wrong suggestions from every other.
    deep = ((view.margins[judged] < -1) & ~lost.any()) | (steady.pace < STALLED)
    suspects = ((margins < cut) & deep & firm).nonzero()[:, 0]
    owners = labels[suspects]
    clear[judged[suspects]] = rank_within(owners, margins[suspects]) < budget[owners]
    return Evidence(excess, clear, floor, weak)


def _cut(margins: Tensor, floor: float, disputed: float, steady: SteadyState) -> tuple[float, bool]:
    """The mean margin below which a label is flagged, and whether any flag is firm enough to fix.

    ``floor`` is the rate of plain errors, and ``disputed`` the rate of all disagreement.
    docs/verdicts.md gives the reasoning.
    """
    depth = _depth(margins)
    unexplained = 1 - floor / disputed if disputed > floor else 0.0
    cut = 4 * unexplained**2 * min(_CLOSE_CALL - depth, 0.35) - steady.caution - 0.1

    # Wrong labels stall the loss. A low floor under a loss that still falls is slow learning.
    stall = 100 * floor / max(steady.pace + 8 * steady.caution, 0.05)
    most = min(stall**3 / 100 + min(floor, 0.002), 10 * floor, 1.25 * disputed)
    least = min(0.8 * floor, float((margins < 0).float().mean()), most)
    count, rows = int((margins < cut).sum()), len(margins)
    bounded = min(max(count, int(least * rows)), int(most * rows), rows - 1)
    # Mostly close calls could as well be hard data with right labels.
    firm = bounded >= 0.8 * count and (unexplained < 0.6 or depth > _DEEP)
    return cut if bounded == count else float(margins.kthvalue(bounded + 1).values), firm


def _depth(margins: Tensor) -> float:
    """How far below zero the negative margins lie, on average."""
    contradicted = margins[margins < 0]
    return -float(contradicted.mean()) if len(contradicted) else _CLOSE_CALL


def _average(trajectory: Trajectory, present: Tensor) -> Opinion:
    rows, epochs = len(trajectory.labels), len(trajectory.epochs)
    visits, margins, losses = torch.zeros(3, rows)
    rivals = torch.full((rows,), -1)
    for chunk in row_chunks(rows if epochs else 0, 2 * epochs):
        part = trajectory.rows(chunk)
        seen, margin, loss = part.readings()
        visits[chunk], margins[chunk], losses[chunk] = seen.sum(0), margin.sum(0), loss.sum(0)
        chances = margin.add_(loss).neg_().clamp_(-30, 0).exp_().mul_(seen)
        candidates = part.rivals.long()
        if not present.all():
            chances *= present[candidates]
        rivals[chunk] = leading(candidates.T, chances.T, trajectory.num_classes, 1).classes[:, 0]
    return Opinion(visits > 0, rivals, margins / visits.clamp(min=1), losses / visits.clamp(min=1))


class Flow:
    """The share of a class's surest rows that carry another label, without a K x K array."""

    def __init__(self, sources: Tensor, labels: Tensor, sizes: Tensor) -> None:
        self._sizes = sizes
        # The last key is above every pair, so that a search always lands on an entry.
        keys = torch.cat([sources * len(sizes) + labels, torch.tensor([len(sizes) ** 2])])
        self._keys, self._counts = keys.unique(return_counts=True)

    def shift(self, labels: Tensor, rivals: Tensor) -> Tensor:
        """How far one-way noise has moved each label's margin against its rival.

        A net rate of flow moves the boundary that a network learns by log((1 + net) / (1 - net)).
        """
        net = self._rate(rivals, labels) - self._rate(labels, rivals)
        return 2 * net.clamp(-0.6, 0.6).atanh()

    def _rate(self, sources: Tensor, labels: Tensor) -> Tensor:
        keys = sources * len(self._sizes) + labels
        places = torch.searchsorted(self._keys, keys)
        counts = self._counts[places] * (self._keys[places] == keys)
        # Ten imagined right labels keep a small class from showing a flow by chance.
        return counts / (self._sizes[sources] + 10)


def surest(predicted: Tensor, sureness: Tensor, share: float) -> Tensor:
    """``[N]`` whether a row is among the surest ``share`` of its predicted class."""
    return rank_within(predicted, -sureness) < share * predicted.bincount()[predicted]


def rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each row's place in its group, from 0 for the smallest value."""
    order = values.argsort(stable=True)
    order = order[groups[order].argsort(stable=True)]
    sizes = groups.bincount()
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(order)) - (sizes.cumsum(0) - sizes)[groups[order]]
    return ranks
