"""Where a run stopped learning and had not yet memorised, read from its loss curve."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from lightning_symnoise.functional._trajectory import Trajectory
from lightning_symnoise.functional._vote import row_chunks

Curve = NDArray[np.float64]

# A pace is the fall in log(loss / (entropy - loss)) for each unit of log(epochs). Learning and
# memorising both run at 1 or more, and the stall between them at 0.1 to 0.4.
STALLED = 0.7
_LARGEST_LOSS = 20.0


@dataclass(frozen=True)
class Curves:
    """Means over the labelled rows, for each epoch that saw any.

    Attributes:
        epochs: The epochs' numbers.
        rows: How many rows each saw.
        coverage: That number as a share of all labelled rows.
        disagreement: The share whose prediction was not their label.
        deficit: How far their margins fall short of zero.
        loss: Their cross-entropy.
        confidence: The probability of their predicted class.
        entropy: The loss of a model that knows only how common each label is.
        chance: The disagreement of that model.
    """

    epochs: NDArray[np.int64]
    rows: Curve
    coverage: Curve
    disagreement: Curve
    deficit: Curve
    loss: Curve
    confidence: Curve
    entropy: float
    chance: float

    @property
    def gain(self) -> Curve:
        """The share of the labels' entropy that the network explains."""
        return 1 - self.loss / max(self.entropy, 1e-9)

    @property
    def caution(self) -> Curve:
        """How much more often the network is right than it expects, on a scale of ``chance``."""
        expected = np.maximum(self.confidence, 1 - self.chance)
        return (1 - self.disagreement - expected) / max(self.chance, 1e-9)


@dataclass(frozen=True)
class SteadyState:
    """The epochs that should vote, and how far to trust them.

    Attributes:
        start: The first epoch.
        stop: One past the last.
        pace: How fast the loss fell there; see `STALLED`.
        caution: How underconfident the network was at the start; see `Curves.caution`.
        learnt: Whether the network found anything in the features beyond single rows.
    """

    start: int
    stop: int
    pace: float
    caution: float
    learnt: bool


def learning_curves(trajectory: Trajectory) -> Curves:
    """Reduce a trajectory to a few numbers an epoch."""
    labels = trajectory.labels
    sums = torch.zeros(5, len(trajectory.epochs), dtype=torch.float64)
    draws = torch.zeros(trajectory.num_classes, dtype=torch.float64)
    for chunk in row_chunks(len(labels), 8 * len(trajectory.epochs)):
        part = trajectory.rows(chunk)
        seen, margins, losses = part.readings()
        deficits = margins.neg_().relu_()
        confidence = (deficits - losses).clamp_(-_LARGEST_LOSS, 0).exp_().mul_(seen)
        cells = (
            seen,
            deficits.sign(),
            deficits.clamp_(max=_LARGEST_LOSS),
            losses.clamp_(max=_LARGEST_LOSS),
            confidence,
        )
        sums += torch.stack([cell.sum(1) for cell in cells])
        # A balanced sampler changes what chance is, so labels count as often as they were drawn.
        draws.index_add_(0, part.labels.clamp(min=0), seen.sum(0).double())
    used = sums[0] > 0
    rows, *totals = sums[:, used].numpy()
    disagreement, deficit, loss, confident = (total / rows for total in totals)
    shares = draws / draws.sum().clamp(min=1)
    entropy, chance = float(torch.special.entr(shares).sum()), 1 - float(shares.max())
    epochs = trajectory.epochs[used].numpy()
    coverage = rows / max(1, int((labels >= 0).sum()))
    return Curves(epochs, rows, coverage, disagreement, deficit, loss, confident, entropy, chance)


def steady_state(trajectory: Trajectory, curves: Curves) -> SteadyState:
    """Find the first stall of the loss, and the epochs around it that disagree about as much."""
    if len(curves.epochs) == 0:
        return SteadyState(0, 0, pace=1.0, caution=0.0, learnt=False)
    paces, levels = _paces(curves)
    anchor = _first_stall(paces, levels)
    if anchor is None:
        anchor = _end_of_learning(curves)
        level = curves.disagreement[anchor]
    else:
        level = levels[anchor]
    first, last = _reach(curves, anchor, level)
    pace = float(paces[anchor]) if np.isfinite(paces[anchor]) else 1.0
    return SteadyState(
        start=int(curves.epochs[first]),
        stop=int(curves.epochs[last]) + 1,
        pace=pace,
        caution=max(0.0, float(curves.caution[first])),
        learnt=_has_learnt(trajectory, curves, anchor, pace),
    )


def _reach(curves: Curves, anchor: int, level: float) -> tuple[int, int]:
    """The first and last epoch of the window around ``anchor``, as positions in the curves."""
    epochs = curves.epochs
    # A network that memorises fast has already begun at the anchor. It was calibrated before.
    calibrated = (curves.caution < 0.02) & (curves.gain > 0.8 * curves.gain[anchor])
    ready = (curves.disagreement <= 1.15 * level) | (calibrated & (epochs >= epochs[anchor] / 2))
    # Epoch 0 holds the guesses of the untrained network.
    ready &= (epochs > 0) & (curves.rows >= curves.rows.max() / 4)
    first = min(anchor, int(ready.argmax())) if ready.any() else anchor

    # An epoch that sees only some of the rows can disagree less by chance.
    luck = 2 * np.sqrt(level * (1 - curves.coverage) / curves.rows)
    memorised = curves.deficit < 0.6 * curves.deficit[anchor] * (1 - luck / max(level, 1e-9))
    memorised |= curves.disagreement < level - 0.04 - luck
    later = np.flatnonzero(memorised[anchor + 1 :])
    return first, anchor + int(later[0]) if len(later) else len(epochs) - 1


def _paces(curves: Curves) -> tuple[Curve, Curve]:
    """The pace on the way into each epoch, and the disagreement from that epoch on.

    Both pool the epochs within a factor of two in time, which treats thinned, shortened and
    noisy histories alike. The pace is infinite where it means nothing: before the network beats
    chance, once it fits everything, and too near either end of the run.
    """
    time = curves.epochs + 0.5
    here = np.arange(len(time))
    before = np.minimum(np.searchsorted(time, curves.epochs / 2), here - 1).clip(0)
    after = np.maximum(np.searchsorted(time, curves.epochs * 2), here + 1)

    def pooled(values: Curve, start: NDArray, stop: NDArray) -> Curve:
        sums = np.r_[0, np.cumsum(values * curves.rows)]
        rows = np.r_[0, np.cumsum(curves.rows)]
        return (sums[stop] - sums[start]) / np.maximum(rows[stop] - rows[start], 1)

    gain = curves.gain.clip(1e-3, 1 - 1e-6)
    odds, clock = np.log(gain / (1 - gain)), np.log(time)
    rise = pooled(odds, here, after) - pooled(odds, before, here)
    elapsed = pooled(clock, here, after) - pooled(clock, before, here)
    levels = pooled(curves.disagreement, here, after)
    span = time[after - 1] / time[before]
    usable = (here > 0) & (pooled(gain, before, here) > 0.02) & (levels > 0.02 * curves.chance)
    usable &= (time[-1] >= 1.2 * curves.epochs) | (span >= time[-1] / time[0])
    paces = np.divide(np.abs(rise), elapsed, out=np.full(len(time), np.inf), where=usable)
    return paces, levels


def _first_stall(paces: Curve, levels: Curve) -> int | None:
    """The slowest epoch before memorisation. The loss stalls again after it, to no purpose."""
    best = None
    for index, (pace, level) in enumerate(zip(paces.tolist(), levels.tolist(), strict=True)):
        if pace < (STALLED if best is None else 0.9 * paces[best]):
            best = index
        elif best is not None and pace > 1.5 * paces[best] and level < 0.75 * levels[best]:
            break
    return best


def _end_of_learning(curves: Curves) -> int:
    """Without a stall: the first epoch whose confidence has caught up with its accuracy."""
    caution = curves.caution
    peak = int(caution.argmax())
    done = (caution[peak:] < 0.05) & (curves.gain[peak:] > 0.5)
    whole = np.flatnonzero(curves.rows >= curves.rows.max() / 2)
    return peak + int(done.argmax()) if done.any() else int(whole[-1])


def _has_learnt(trajectory: Trajectory, curves: Curves, anchor: int, pace: float) -> bool:
    """Tell learning from memorising, which also lowers the loss. Any one sign will do."""
    if curves.entropy == 0:
        return False
    skill, gain = 1 - curves.disagreement / curves.chance, curves.gain
    error = np.sqrt((1 - curves.chance) / curves.chance / curves.rows)
    visits = np.cumsum(curves.coverage)
    # A network cannot have memorised a row that it sees for the first time.
    fresh = visits <= max(1, visits[0])
    if ((skill > 0.02 + 3 * error) | (gain > 0.02 + 2 * error))[fresh].any():
        return True
    # Memorising is slow to start. With rare classes, the first visit goes on learning the prior.
    quick = (gain > (0.1 if gain[0] < -0.2 else 0.4))[visits <= 2].any()
    # It is also about as sure as it is right, and it never stalls.
    hinted = skill[0] > error[0]
    cautious = (curves.caution - gain.clip(0) > (0.15 if hinted else 0.4) + 2 * error).any()
    if quick or cautious or (pace < 0.5 and gain[anchor] > 0.2):
        return True
    # Look once the network has some skill, and before it has had time to memorise much.
    skilled = np.flatnonzero(skill > 0.15 + 2 * error)
    looks = {*skilled[:1], *skilled[gain[skilled] < 0.3][-2:]}
    epochs = curves.epochs[sorted(looks)].tolist()
    return any(_confuses_by_class(trajectory.between(epoch, epoch + 1)) for epoch in epochs)


def _confuses_by_class(epoch: Trajectory) -> bool:
    """Whether rows with one label share a rival more than by chance, as real classes do."""
    seen = (epoch.rivals[0] >= 0) & (epoch.labels >= 0)
    labels, rivals = epoch.labels[seen], epoch.rivals[0, seen].long()
    cells = (labels * epoch.num_classes + rivals).unique(return_counts=True)[1].double()
    sizes = labels.bincount(minlength=epoch.num_classes).double()
    shares = rivals.bincount(minlength=epoch.num_classes).double() / len(rivals)
    # A row's rival is never its label, so chance draws from the other classes.
    chance = (shares.square().sum() - shares.square()) / (1 - shares).square().clamp(min=1e-9)
    shared, expected = (cells * (cells - 1)).sum(), (sizes * (sizes - 1) * chance).sum()
    return bool(shared > 1.25 * expected + 4 * (2 * expected).sqrt())
