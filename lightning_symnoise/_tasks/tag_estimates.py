"""A second opinion on each tag: from the row's features where there are any, and its other tags."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks, sample_of
from lightning_symnoise._tasks.units import Units

_PENALTIES = 0.003, 0.03, 0.3, 3.0  # as multiples of the features' mean eigenvalue
_SAMPLED_CELLS = 1 << 21
_SHRINKAGE = 0.05  # of the residuals' covariances


class Moments(NamedTuple):
    """``[K]`` of the estimates in some of each tag's cells."""

    mean: Tensor
    variance: Tensor

    @staticmethod
    def of(values: Tensor, parts: Tensor, counts: Tensor) -> "Moments":
        """Cells that are counted, but not listed, have the value 0."""
        mean, square = (
            parts.bincount(one, len(counts)) / counts.clamp(min=1)
            for one in (values.double(), values.double().square())
        )
        return Moments(mean.float(), (square - mean**2).clamp(min=0).float())


def probed(
    units: Units, features: Tensor, shares: Tensor, complete: bool
) -> tuple[Tensor, Moments]:
    """``[U]`` ridge estimates, each without its own row, and the absent tags' moments.

    ``shares`` ``[K]`` is how common each tag is. If the units are ``complete``, a cell without one
    is unknown, and otherwise absent. A row without features gets NaN.
    """
    rows = features.isfinite().all(1)
    rows &= torch.zeros_like(rows).index_fill_(0, units.rows.long(), True)
    x = features.float().masked_fill(~rows[:, None], 0)
    x = (x - x.sum(0) / rows.sum()) * rows[:, None]
    x /= x.abs().max().clamp(min=1e-30)
    values, axes = (one.float() for one in torch.linalg.eigh((x.T @ x).double()))
    x, values, targets = x @ axes, values.clamp(min=0), units.labels - shares[units.parts]
    sums, pulls = x.new_zeros(len(shares), x.shape[1]), targets if complete else units.labels
    for chunk in row_chunks(len(pulls), x.shape[1]):
        sums.index_add_(0, units.parts[chunk], x[units.rows[chunk]] * pulls[chunk, None])

    sample = rows.nonzero()[:, 0]
    sample = sample[sample_of(len(sample), _SAMPLED_CELLS // max(len(shares), x.shape[1]))]
    places = torch.full((len(x),), -1).index_put_((sample,), torch.arange(len(sample)))
    some = units.moved(places)
    table = (0 * shares if complete else -shares).repeat(len(sample), 1)
    table[some.rows, some.parts] = some.labels - shares[some.parts]

    def left_out(shrunk: Tensor) -> Tensor:
        leverage = _leverage(x[sample], shrunk, rows)[:, None]
        return (x[sample] @ (sums * shrunk).T - leverage * table) / (1 - leverage)

    options = (1 / (values + one * values.mean() + 1e-12) for one in _PENALTIES)
    shrunk = min(options, key=lambda one: float((left_out(one) - table).square().sum()))
    weights, leverage = sums * shrunk, _leverage(x, shrunk, rows)[units.rows]
    fitted = [
        torch.linalg.vecdot(x[units.rows[chunk]], weights[units.parts[chunk]])
        for chunk in row_chunks(len(targets), x.shape[1])
    ]
    estimates = (torch.cat(fitted) - leverage * targets) / (1 - leverage) + shares[units.parts]
    absent = table < 0
    moments = Moments.of((left_out(shrunk) + shares)[absent], absent.nonzero()[:, 1], absent.sum(0))
    return estimates.masked_fill_(~rows[units.rows], torch.nan), moments


def _leverage(x: Tensor, shrunk: Tensor, rows: Tensor) -> Tensor:
    return (x.square() @ shrunk + 1 / rows.sum()).clamp(max=0.999)


def given_other_tags(units: Units, estimates: Tensor, size: int, width: int) -> Tensor:
    """Each estimate, moved by the residual that those of the row's other tags predict.

    A hard sample misleads a model about all tags that go together, and a slip concerns one.
    """
    residuals = torch.zeros(size, width)
    residuals[units.rows, units.parts] = units.labels - estimates
    products = (residuals.T @ residuals).double()
    precision = torch.linalg.inv(products + (_SHRINKAGE * products.diag() + 1).diag())
    unexplained = residuals @ (precision / precision.diag()).float()
    return units.labels - unexplained[units.rows, units.parts]


def discriminant(
    units: Units, estimates: Tensor, shares: Tensor, absent: Moments, present: Moments
) -> Tensor:
    """``[U]`` the log odds of each tag, if its estimates follow two normal curves of one width."""
    variance = absent.variance.lerp(present.variance, shares) + 1e-9
    slopes, middles = (
        (present.mean - absent.mean).relu() / variance,
        (present.mean + absent.mean) / 2,
    )
    return (estimates - middles[units.parts]) * slopes[units.parts] + shares.logit()[units.parts]
