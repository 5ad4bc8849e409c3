"""One output's labels, as honest noise about what was predicted or as errors that ignore it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from lightning_symnoise._tasks.outliers import mixture_chances, robust_spread, student
from lightning_symnoise._tasks.ridge import leave_one_out

_FREEDOM = 5.0  # of the honest noise, which is Student's t
_FREEDOMS = 2.5, _FREEDOM, 30.0  # for the bottom of the range, the estimate and the top
_ERRORS = (2.0, 3.0), (30.0, 0.5)  # near and gross ones: their scale in spreads, and their freedom
_ROUNDS, _EVEN_ROUNDS = 5, 2  # in the first few, the spread is the same for all rows
_GRID, _MOST_PIECES, _ROWS_A_PIECE, _SPREAD_COMPONENTS = 200, 6, 100, 24
_FEWEST_VALUES, _TIMES_COMMONER, _CUTS = 10, 4, (0.25, 0.5, 0.75)
_NOTABLE = 0.01  # of the rows
_DOUBT = torch.tensor([[0.0], [0.8], [1.0]])  # 0.8 is too little for a row to be dropped


class Judged(NamedTuple):
    """``chances`` as from `mixture_chances`. ``doubtful`` is a value that may be a default."""

    expected: Tensor
    chances: Tensor
    learnt: bool
    doubtful: float | None


class _Fit(NamedTuple):
    """Of the labels or, with a ``unit``, of asinh(label / unit): a logarithm that allows for 0.

    ``errors`` ``[N, 3]`` are the log densities of a swap, a near error and a gross one, and
    ``shares`` are those of honest labels and of these. ``honest`` is each row's chance of that.
    """

    likelihood: float
    unit: float | None
    labels: Tensor
    centre: Tensor
    spread: Tensor
    errors: Tensor
    shares: Tensor
    honest: Tensor


def judge(values: Tensor, labels: Tensor, basis: Tensor) -> Judged:
    """``values`` are predictions on any rising scale, and ``basis`` comes from `components`."""
    values, labels = values.double(), labels.double()
    used = ~(repeated := _repeated(labels))
    rest, units = labels[used], list[float | None]([None])
    if rest.median() > 0:
        units.append(float(np.quantile(rest[rest > 0], 0.05)) / 2)
    # The network may have memorised a label, and the probe may be too weak. So both have a say.
    fits = [
        max((_fit(one, labels, basis, used, unit) for unit in units), key=lambda f: f.likelihood)
        for one in ([values, None] if basis.shape[1] else [values])
    ]
    chances, doubtful = torch.zeros(3, len(labels)), None
    for end, freedom in enumerate(_FREEDOMS):
        each = torch.stack([_odds(one, used, freedom) for one in fits])
        odds = each.mean(0)
        # The range's ends are those of whichever sees less noise, and more.
        found = [mixture_chances(one[used])[end] for one in ([odds] if end == 1 else each)]
        chances[end, used] = (max if end else min)(found, key=lambda one: float(one.sum()))
        if repeated.any():
            chances[end, repeated] = mixture_chances(odds[repeated], most=1.0)[end]
    for value in labels[repeated][:1].tolist():
        if value == 0 or (rest - value).abs().min() < robust_spread(rest):
            chances[1, repeated] *= _default_share(fits[-1].centre, used)
            chances[2, repeated] = 1
            chances[:, repeated] *= _DOUBT * (repeated.sum() < len(rest))
            doubtful = value if chances[2, repeated].sum() > _NOTABLE * len(labels) else None
    best = max(fits, key=lambda one: one.likelihood)
    expected = best.centre if best.unit is None else best.centre.sinh() * best.unit
    return Judged(expected.float(), chances, any(map(_has_learnt, fits)), doubtful)


def _repeated(labels: Tensor) -> Tensor:
    """The rows of a value that is far commoner than any other, as a default would be."""
    values, counts = labels.unique(return_counts=True)
    if len(values) < _FEWEST_VALUES:
        return torch.zeros_like(labels, dtype=torch.bool)
    (first, second), places = counts.topk(2)
    return (labels == values[places[0]]) & (first >= _TIMES_COMMONER * second)


def _default_share(centre: Tensor, used: Tensor) -> float:
    """Of the rows not ``used``. A default is as common whatever is predicted; a floor is not."""
    quarters = torch.bucketize(centre, torch.from_numpy(np.quantile(centre[used], _CUTS)))
    own, rest = (quarters[rows].bincount(minlength=len(_CUTS) + 1) for rows in (~used, used))
    return max(float((own / rest)[rest > 0].min() * rest.sum() / own.sum()), 1e-3)


def _fit(
    values: Tensor | None, raw: Tensor, basis: Tensor, used: Tensor, unit: float | None
) -> _Fit:
    """By EM. Without ``values``, a probe on the basis predicts."""
    labels = raw if unit is None else (raw / unit).asinh()
    log_slope = torch.zeros_like(raw) if unit is None else -(raw**2 + unit**2).log() / 2
    away, size = raw - raw[used].median(), robust_spread(raw[used])
    blind = [student(away, scale * size, freedom) - log_slope for scale, freedom in _ERRORS]
    centre = labels[used].median().expand_as(labels)
    spread = torch.full_like(labels, broad := robust_spread(labels[used]))
    honest = (student(labels - centre, spread, _FREEDOM) - blind[-1]).sigmoid() * used
    shares = labels.new_tensor([0.85, 0.05, 0.05, 0.05])
    for done in range(_ROUNDS):
        weights = honest * _weight(labels - centre, spread) / (spread**2 + spread.median() ** 2)
        predicted = leave_one_out(basis, labels, weights) if values is None else values
        centre = rising(predicted, labels, weights).clamp(labels.min(), labels.max())
        if done < _EVEN_ROUNDS:
            spread = torch.full_like(labels, robust_spread((labels - centre)[used]))
        else:
            spread = _spread(labels - centre, centre, spread, honest, basis)
        spread = spread.clamp(min=1e-3 * broad)
        own = student(labels - centre, spread, _FREEDOM)
        densities = torch.stack([own, _swapped(labels, centre, spread, used), *blind], 1)
        shares = _shares(densities[used], shares, 20)
        honest = (densities + shares.log()).softmax(1)[:, 0] * used
    likelihood = float(((densities + shares.log()).logsumexp(1) + log_slope)[used].sum())
    return _Fit(likelihood, unit, labels, centre, spread, densities[:, 1:], shares, honest)


def rising(values: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """The least-squares fit to ``target`` by a piecewise linear function that never falls."""
    pieces = min(max(len(values) // _ROWS_A_PIECE, 1), _MOST_PIECES)
    knots = torch.from_numpy(np.quantile(values, np.linspace(0, 1, pieces + 1)))
    ramps, weights = values[:, None].clamp(knots[:-1], knots[1:]), weights / weights.sum()
    ramps, mean, root = ramps - weights @ ramps, weights @ target, weights.sqrt()
    slopes = nnls((ramps * root[:, None]).numpy(), ((target - mean) * root).numpy())[0]
    return mean + ramps @ torch.from_numpy(slopes)


def _weight(residuals: Tensor, spread: Tensor, freedom: float = _FREEDOM) -> Tensor:
    return (freedom + 1) / (freedom + (residuals / spread).square())


def _spread(
    residuals: Tensor, centre: Tensor, spread: Tensor, honest: Tensor, basis: Tensor
) -> Tensor:
    """A step of Fisher scoring for the log of the scale, from the prediction and the features."""
    ranks = centre.argsort().argsort().double() / len(centre) * 2 - 1
    columns = torch.column_stack([2 * ranks, 2 * ranks**2, basis[:, :_SPREAD_COMPONENTS]])
    excess = _weight(residuals, spread) * (residuals / spread).square() - 1
    step = excess * (_FREEDOM + 3) / (2 * _FREEDOM)
    return leave_one_out(columns, spread.log() + step, honest).exp()


def _swapped(labels: Tensor, centre: Tensor, spread: Tensor, used: Tensor) -> Tensor:
    """The log density of each label as an honest one of some other row."""
    rows = used.nonzero()[:, 0]
    rows = rows[centre[rows].argsort()][np.linspace(0, len(rows) - 1, _GRID).round().astype(int)]
    levels = (1 - np.cos(np.linspace(0, np.pi, _GRID))) / 2  # closer together in the tails
    grid = torch.from_numpy(np.unique(np.quantile(labels, levels)))
    density = student(grid[:, None] - centre[rows], spread[rows], _FREEDOM).logsumexp(1)
    return torch.from_numpy(np.interp(labels, grid, density) - np.log(_GRID))


def _shares(densities: Tensor, shares: Tensor, steps: int) -> Tensor:
    densities = densities.softmax(1)
    for _ in range(steps):
        counts = shares * (densities.T @ (1 / (densities @ shares))) + 0.5
        shares = counts / counts.sum()
    return shares


def _odds(fit: _Fit, used: Tensor, freedom: float) -> Tensor:
    """The log ratio of an error's density to an honest label's, refitted for those tails."""
    residuals, spread, honest, shares = fit.labels - fit.centre, fit.spread, fit.honest, fit.shares
    for _ in range(8):
        squares = _weight(residuals, spread, freedom) * (residuals / spread).square()
        spread = spread * (honest @ squares / honest.sum()).sqrt().clamp(min=0.7)
        densities = torch.column_stack([student(residuals, spread, freedom), fit.errors])
        shares = _shares(densities[used], shares, 4)
        honest = (densities + shares.log()).softmax(1)[:, 0] * used
    kinds = shares[1:] + 1 / used.sum()
    return (fit.errors + (kinds / kinds.sum()).log()).logsumexp(1) - densities[:, 0]


def _has_learnt(fit: _Fit) -> bool:
    """Whether the predictions follow the honest labels more closely than chance would."""
    honest = fit.honest.numpy()
    (own, shared), (_, other) = np.cov(fit.labels, fit.centre, aweights=honest, ddof=0)
    return bool(shared > 3 * (own * other / honest.sum()) ** 0.5 and other > 1e-12 * own)
