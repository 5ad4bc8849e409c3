"""How unlike the rest each row is, by its distance and its angle to them."""

import math

import torch
from torch import Tensor

from lightning_symnoise._maths import row_chunks, usual_torch
from lightning_symnoise._neighbours.duplicates import Survey
from lightning_symnoise._neighbours.space import Space

OUTLIER = 0.5  # the score from which a row is listed as one
_FENCE = 2.5  # its excess: three standard deviations and a fifth, of a normal distribution
_SAMPLES, _MOST_PAIRS, _FEWEST, _MOST = 8, 40_000_000, 512, 4096
_TRIMMED = 0.03
_LEAST_SPREAD = 0.05  # in a lattice, most rows are equally far from the others


@usual_torch()
def outlier_scores(survey: Survey, doubted: Tensor) -> tuple[Tensor, Tensor]:
    """``[N]`` scores from 0 to 1, and excesses: 0 for the median row and 1 for the ninth decile.

    ``doubted`` marks the rows that may belong to no class, which are no one's reference.
    """
    space, rows = survey.space, survey.distinct[~doubted[survey.distinct]]
    if len(rows) < 2 * _SAMPLES:
        return torch.zeros(len(doubted)), torch.zeros(len(doubted))
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    size = min(max(_MOST_PAIRS // len(doubted), _FEWEST), _MOST)
    distance, tangent = _to_nearest(space, _trimmed(space, rows[:size]))
    usual = rows[:100_000]
    excess = _excess(distance, usual, float(distance[usual].median())).maximum(
        _excess(tangent, usual, 1.0)
    )
    return (2 * (excess.asinh() - math.asinh(_FENCE))).sigmoid(), excess


def _trimmed(space: Space, rows: Tensor) -> Tensor:
    """Less those furthest from any twentieth of the rest, or junk that is alike would pass."""
    others = rows[:200]
    squares = torch.addmm(
        space.squares[others], space.points[rows], space.points[others].T, alpha=-2
    )
    far = squares.kthvalue(1 + len(others) // 20).values + space.squares[rows]
    rows = rows[far <= far.quantile(1 - _TRIMMED, interpolation="higher")]
    return rows[: len(rows) // _SAMPLES * _SAMPLES]


def _to_nearest(space: Space, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Medians over several samples, in only one of which a row can meet itself.

    Beyond the leading axes, rows are taken to be at right angles.
    """
    lengths = space.squares.sqrt().clamp(min=1e-12)
    points, halves = space.points[reference].T.contiguous(), space.squares[reference] / 2
    best, inverse = torch.empty(2, len(lengths), _SAMPLES), 1 / lengths[reference]
    for rows in row_chunks(len(lengths), len(reference)):
        products = space.points[rows] @ points
        for found, closeness in zip(best, (products - halves, products.mul_(inverse)), strict=True):
            found[rows] = closeness.view(len(products), _SAMPLES, -1).amax(2)
    closeness, along = best.median(2).values
    cosine = (along / lengths).clamp(0.01, 1)
    return (space.squares - 2 * closeness).clamp(min=0).sqrt(), cosine.acos().tan()


def _excess(values: Tensor, usual: Tensor, unit: float) -> Tensor:
    median, decile = values[usual].quantile(torch.tensor([0.5, 0.9])).tolist()
    return (values - median) / max(decile - median, _LEAST_SPREAD * unit, 1e-12)
