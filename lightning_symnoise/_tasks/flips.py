"""Fit how often each class is given as another, together with the model's calibration.

A unit is truly its label or the other class that the model prefers. Units with the same two classes
and about the same margin are counted together, so the fit takes no longer for millions of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_BINS, _BINS_PER_UNIT = 256, 16  # of tamed margins
_STEPS = 40  # of EM
_START = 3.0  # the margin at which a label is at first as likely wrong as right
_IMAGINED_FLIPS = 3.0  # draw a pair's rate towards that of its kind
_SLOPE_PRECISION, _BIAS_PRECISION = 4.0, 0.25


class Classes(NamedTuple):
    """``[U]`` each unit's two classes, and ``[K]`` what is known of each class.

    Attributes:
        sizes: How often it is given, with the parts that have no unit.
        background: Whether it stands for nothing, as an absent tag and the O of a sentence do.
    """

    given: Tensor
    other: Tensor
    sizes: Tensor
    background: Tensor


class Flips(NamedTuple):
    """``margin + odds`` ``[U]`` are the log odds that a label is wrong, by Bayes' rule.

    Attributes:
        margin: The log odds that the other class is the true one, before the label is looked at.
        odds: The log of how often that class gets this label, over how often the label's own does.
        error: The model's expected errors, as a share of the labels outside the background.
    """

    margin: Tensor
    odds: Tensor
    error: float


def tamed(log_odds: Tensor) -> Tensor:
    return torch.asinh(log_odds / 2)


def fit_flips(classes: Classes, margins: Tensor) -> Flips:
    """``margins`` ``[U]`` are the model's log odds of the other class against the label."""
    import pandas as pd

    size, background = len(classes.sizes), classes.background
    bins = (tamed(margins) * _BINS_PER_UNIT + _BINS / 2).round_().clamp_(0, _BINS - 1).long()
    keys = bins.add_((classes.given * size + classes.other) * _BINS)
    places, keys = map(torch.from_numpy, pd.factorize(keys.numpy()))
    counts, x = places.bincount().float(), 2 * ((keys % _BINS - _BINS / 2) / _BINS_PER_UNIT).sinh()
    given, other = keys // _BINS // size, keys // _BINS % size
    pairs = (given.minimum(other) * size + given.maximum(other)).unique(return_inverse=True)[1]
    signs = 2.0 * (other > given) - 1
    flips, flip_of = (other * size + given).unique(return_inverse=True)
    source, target = flips // size, flips % size
    kinds = background[source] + 2 * background[target].long()
    # Common classes attract more errors.
    pull = ((classes.sizes + 1) / (classes.sizes + 1)[~background].sum()).masked_fill(background, 1)

    line = torch.tensor([1.0, 0.0]).repeat(int(pairs.max()) + 1, 1)
    wrong = (x - _START).sigmoid()
    for _ in range(_STEPS):
        moved = counts * wrong
        true = (classes.sizes - given.bincount(moved, size) + other.bincount(moved, size))[source]
        flipped = flip_of.bincount(moved)
        usual = (kinds.bincount(flipped) + 0.5) / (kinds.bincount(true * pull[target]) + 1)
        imagined = _IMAGINED_FLIPS / (usual[kinds] * pull[target])
        rates = (flipped + _IMAGINED_FLIPS) / (true + imagined)
        # Noise can only be told from the truth while most labels of a class are right.
        odds = rates.log()[flip_of] - (1 - source.bincount(rates, size)).clamp(min=0.5).log()[given]
        line = _improved(line, pairs, x, signs, counts, wrong)
        slopes, biases = line[pairs, 0], signs * line[pairs, 1]
        wrong = (slopes * x + biases + odds).sigmoid()
    shares = (slopes * x + biases).sigmoid()
    error = float(counts @ (shares * (1 - shares)) / (classes.sizes[~background].sum() + 1))
    return Flips(biases[places].addcmul_(slopes[places], margins), odds[places], error)


def _improved(
    line: Tensor, pairs: Tensor, x: Tensor, signs: Tensor, counts: Tensor, wrong: Tensor
) -> Tensor:
    """A short step of Newton's method for each pair's slope and bias, which are ``[P, 2]``."""
    slope, bias = line.T
    shares = (slope[pairs] * x + signs * bias[pairs]).sigmoid()
    weights, misses = counts * shares * (1 - shares), counts * (wrong - shares)
    by_slope = pairs.bincount(misses * x) - _SLOPE_PRECISION * (slope - slope.mean())
    by_bias = pairs.bincount(misses * signs) - _BIAS_PRECISION * bias
    first, both, second = (
        pairs.bincount(weights * one).double() for one in (x * x, x * signs, signs.abs())
    )
    first, second = first + _SLOPE_PRECISION, second + _BIAS_PRECISION
    determinant = first * second - both**2
    slope = slope + ((second * by_slope - both * by_bias) / determinant).clamp(-0.3, 0.3)
    bias = bias + ((first * by_bias - both * by_slope) / determinant).clamp(-1, 1)
    return torch.stack([slope.clamp(0.05, 10), bias], 1).float()
