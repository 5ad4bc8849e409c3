"""The default rule of the callback and of the pool. docs/verdicts.md gives the reasoning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._chances import chances, lower_share, worth_flagging
from lightning_symnoise.functional._evidence import class_sizes, lost_classes, rank_within
from lightning_symnoise.functional._flow import Flow

# The surest share of each predicted class. A network hardly ever errs there, so a label that
# disagrees is a "plain" error, and their rate is a floor under the noise rate.
_SUREST = 0.4
# A wrong label makes a network less sure in time. Late predictions are read further down, and
# their plain errors still fall short by up to this factor.
_SURE_WHEN_LATE, _SHORTFALL = 0.85, 1.25
DEEP = 1.8  # how far below 0 disputed margins lie, on average, once they are not close calls
_PRIOR = 0.3  # logits of margin for each unit of a pair's log frequency
_WEAK = 0.15  # the share of rows, beyond the plain errors, that a weak network disputes
_TRACE = 0.004  # a floor that a network's own errors can make on right labels
# The `Flow.bunching` over which errors turn from random into people's, and into a fixed mapping.
_HUMAN, _SYSTEMATIC = (0.075, 0.115), (0.66, 0.72)
_SURELY, _UNCLEAR = 0.9, 0.35  # the score and the clarity of a row to drop


class Readings(NamedTuple):
    """What a network or a pool makes of each row. All are ``[N]``.

    Attributes:
        labels: The given classes.
        rivals: The likeliest other class; -1 for a row that is not judged.
        margins: The log odds of the label against its rival.
        clarity: The rival's share of the probability that the label leaves.
        predicted: The predicted class, from as early as it can be trusted.
        sureness: How sure that prediction is.
    """

    labels: Tensor
    rivals: Tensor
    margins: Tensor
    clarity: Tensor
    predicted: Tensor
    sureness: Tensor


@dataclass(frozen=True)
class Case:
    """What the readings hold against the labels. Shares are of the judged rows.

    Attributes:
        margins: ``[N]`` corrected for the flow between classes; infinite for a row that is not
            judged, or is trusted.
        clarity: ``[N]`` as in `Readings`, as a share of a typical plain error's.
        budgets: ``[K]`` how many rows of each class the plain errors account for.
        lost: ``[K]`` the classes that the network mostly disputes.
        rows: How many are judged.
        disputed: The share whose predicted class is not their label.
        floor: That share among the surest rows.
        depth: How far the negative margins are below 0, on average.
        explained: The plain errors' rate as a share of ``disputed``.
        rate: The estimated share of wrong labels.
        firm: Whether the evidence can carry a change of label.
        weak: Whether so many rows are narrowly disputed that no suggestion can be trusted.
        blurred: Whether the errors look like people's, who err more where the network does.
    """

    labels: Tensor
    margins: Tensor
    clarity: Tensor
    budgets: Tensor
    lost: Tensor
    rows: int = 0
    disputed: float = 0.0
    floor: float = 0.0
    depth: float = 0.0
    explained: float = 0.0
    rate: float = 0.0
    firm: bool = False
    weak: bool = False
    blurred: bool = False

    @property
    def settled(self) -> bool:
        """Whether plain errors account for the flags, so that more training won't melt them."""
        return self.firm and self.explained > (0.5 if self.depth > 1.4 else 0.7)


class Decision(NamedTuple):
    """``[N]`` each, as in a `Verdict`."""

    score: Tensor
    flagged: Tensor
    relabel: Tensor
    drop: Tensor


def examine(
    readings: Readings,
    num_classes: int,
    trusted: Sequence[int],
    late: bool = False,
    known_rate: float | None = None,
) -> Case:
    """Correct the margins by the plain errors, and estimate the noise rate from both.

    ``late`` says that the predictions come from after the labels have pulled on them, which moves
    the wrong ones out of the surest rows. ``known_rate`` is an estimate from neighbours.
    """
    judged = readings.rivals >= 0
    corrected = torch.full_like(readings.margins, torch.inf)
    if not (judged & ~is_trusted(readings.labels, trusted)).any():
        none = torch.zeros(num_classes)
        return Case(readings.labels, corrected, readings.clarity, none, none.bool())
    rows = _chosen(judged)
    labels, rivals, margins, clarity, predicted, sureness = (part[rows] for part in readings)
    vouched = is_trusted(labels, trusted)
    # To dispute a trusted label is the network's own error, and no sign of noise.
    sureness = sureness.masked_fill(vouched & (predicted != labels), -torch.inf)
    predicted = torch.where(vouched, labels, predicted)
    places = rank_within(predicted, -sureness) / predicted.bincount()[predicted]
    counted = _SURE_WHEN_LATE if late else _SUREST
    sure, differs = places < counted, predicted != labels
    plain = (sure & differs).nonzero()[:, 0]
    surest = differs[places < _SUREST]

    targets = int((class_sizes(labels, num_classes) > 0).sum()) - 1
    flow = Flow(predicted[plain], labels[plain], class_sizes(predicted[sure], num_classes), targets)
    lost = lost_classes(labels, (margins < 0) & ~vouched, num_classes)
    margins = margins - flow.shift(labels, rivals) - _PRIOR * flow.prior(labels, rivals)
    corrected[rows] = margins = margins.masked_fill(vouched, torch.inf)

    disputed, floor = _share(differs), _share(surest)
    plain_rate = _share(differs[places < (_SUREST + counted) / 2])
    negative = margins[margins < 0]
    depth = -float(negative.mean()) if len(negative) else 0.0
    explained = plain_rate / max(disputed, 1e-9)
    mostly_plain = explained > 0.45
    weak = depth < DEEP and disputed - (plain_rate if mostly_plain else floor) > _WEAK

    bunched, systematic = ramp(flow.bunching, *_HUMAN), ramp(flow.bunching, *_SYSTEMATIC)
    # Errors that ignore the row are as common among the surest rows as anywhere, so the plain
    # errors bound their rate. A fixed mapping blurs its classes, which hides some of its errors.
    bound = _at_most(differs[sure]) * (_SHORTFALL if late else 1) * (1 + 0.25 * systematic)
    if known_rate is not None:
        bound = min(bound, max(known_rate + 0.01, plain_rate))
    if targets > 1 and not bunched:
        least = _share(differs[places < counted / 2])
        bound = _second_opinion(bound, margins, depth, least, most=2 * floor)
    # People's errors grow with a row's difficulty, which lifts the bound. Two classes cannot show
    # whether errors favour look-alikes, so there the close calls alone must.
    alike = bunched if targets > 1 else ramp(1 - explained, 0.6, 0.75)
    human = max(alike - systematic, 0) * ramp(floor, _TRACE / 2, 3 * _TRACE)
    if weak and not mostly_plain:
        human, bound = 0, min(bound, plain_rate)
    cut = _cut(depth, floor, disputed, known_rate)
    past_cut = max(_share(margins < cut), min(0.8 * floor, disputed))
    rate = min(past_cut, bound * (1 + 9 * human), 30 * floor)

    found, surely = class_sizes(labels[plain], num_classes), _at_most(surest)
    return Case(
        labels=readings.labels,
        margins=corrected,
        clarity=readings.clarity / (clarity[plain].median() if len(plain) else 1.0),
        budgets=(1.3 * (found + 2 * found.sqrt()) / counted).masked_fill(lost, 0),
        lost=lost,
        rows=len(labels),
        disputed=disputed,
        floor=floor,
        depth=depth,
        explained=explained,
        rate=rate,
        # Mostly close calls could as well be hard data with right labels.
        firm=(explained > 0.4 or depth > DEEP) and not weak and floor > _TRACE,
        weak=weak,
        blurred=alike - systematic > 0.5 and human > 0 and rate > 1.2 * surely + 0.01,
    )


def _second_opinion(
    bound: float, margins: Tensor, depth: float, least: float, most: float
) -> float:
    """Random errors also stand apart in the margins, which can correct the bound either way."""
    # Labels that have already pulled on the network leave too few plain errors.
    if (deep := _share(margins < -depth / 2)) > 0.8 * _share(margins < 0):
        bound = max(bound, min(deep, most))
    # A network that errs on its surest rows too leaves too many.
    finite = margins[_chosen(margins.isfinite())]
    return min(bound, max(lower_share(finite) * len(finite) / len(margins), least))


def _cut(depth: float, floor: float, disputed: float, known_rate: float | None) -> float:
    """The margin below which about as many rows lie as there are wrong labels."""
    # Where wrong labels stand far apart, the rows near 0 are merely hard.
    apart = 0.3 * max(depth - 0.9, 0)
    if disputed <= floor:
        return -apart
    # Where close calls outnumber the plain errors, people have erred on both sides of 0. Errors
    # that neighbours share are another sign, and an estimate from neighbours misses those.
    shared = 0.0 if known_rate is None else ramp(1 - known_rate / disputed, 0.2, 0.35)
    shallow = min(max(DEEP + 0.3 * shared - depth, -1), 0.4)
    return 8 * (1 - floor / disputed) ** 6 * shallow - apart


def decide(case: Case, most: float = 1.0) -> Decision:
    """Score each row and choose its action. ``most`` caps the noise rate."""
    score = torch.zeros(len(case.labels))
    flagged, safe = torch.zeros(2, len(case.labels), dtype=torch.bool)
    rows = _chosen(case.margins.isfinite())
    labels, margins = case.labels[rows], case.margins[rows]
    if len(labels) == 0:
        return Decision(score, flagged, safe, safe)
    # Never quite 0, so that the scores still rank the rows.
    score[rows] = chances(margins, max(min(case.rate, most) * case.rows, 0.01), case.explained)
    flagged[rows] = worth_flagging(score[rows])

    if case.firm and most >= 0.8 * case.rate:
        safe[rows] = rank_within(labels, margins) < case.budgets[labels]
    drop = safe & (score > _SURELY) & (case.clarity < _UNCLEAR)
    likelier = score * case.clarity.clamp(max=1) > 1 - score
    return Decision(score, flagged, flagged & safe & likelier & ~drop, drop)


def is_trusted(labels: Tensor, trusted: Sequence[int]) -> Tensor:
    return torch.isin(labels, torch.tensor(trusted, dtype=labels.dtype))


def _chosen(mask: Tensor) -> Tensor | slice:
    """An index for the rows of a mask, which copies nothing in the usual case that it is all."""
    return slice(None) if mask.all() else mask.nonzero()[:, 0]


def _at_most(mask: Tensor) -> float:
    """The share that is true, with room for chance."""
    share = _share(mask)
    return share + (1.5 * math.sqrt(share * (1 - share) * len(mask)) + 1) / len(mask)


def _share(mask: Tensor) -> float:
    return int(mask.count_nonzero()) / len(mask)


def ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)
