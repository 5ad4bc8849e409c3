"""Which kind of noise held-out predictions show, and the model that is fitted for that kind."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._noise_model import Anchors, NoiseModel, Sheet, fit
from lightning_symnoise.functional._weighing import ramp

_MOST_PULL = 0.35
_PLAIN_FAITH, _HUMAN_FAITH = 2.5, 4.0


class Noise(NamedTuple):
    """What a sample of the rows shows of the noise.

    Attributes:
        blur: For `deblurred`, which a sheet must pass before the model reads it.
        plain_rate: The noise rate if errors had nothing to do with difficulty.
        disputed: The share of labels that are not the predicted class.
        firm: Whether wrong labels stand clearly enough apart from hard rows to change any.
        human: Whether the errors were read as people's, which grow with difficulty.
    """

    model: NoiseModel
    blur: Tensor | None
    plain_rate: float
    disputed: float
    firm: bool
    human: bool


def explain(sheet: Sheet, num_classes: int, rows: int) -> Noise:
    """``sheet`` is a sample of ``rows`` rows. docs/audit.md gives the reasoning."""
    disputed, (slips, flatness) = Anchors.of(sheet, 1).rate(sheet.labels), _profile(sheet)
    # Disagreement that does not fall as predictions get surer is noise.
    even = ramp(flatness, 0.7, 0.9)
    # Among many classes, some are alike even in their surest rows.
    distinct = min(1, 10 / num_classes) ** 2
    # A model that was trained on the noise predicts it too, and would leave none to be found.
    hedging = 1 - float(sheet.logs[:, Anchors.of(sheet).rows].amax(2).exp().mean())
    learnt_noise = even * ramp(hedging / max(slips, 0.01), 0.3, 0.6) * ramp(slips, 0.005, 0.02)
    blur = None if sheet.widths is not None else learnt_noise * _blur(sheet)
    sheet = deblurred(sheet, blur)
    fitted = partial(fit, sheet, num_classes, rows)
    model = fitted(most_pull=0, faith=_PLAIN_FAITH * distinct * learnt_noise)
    plain = model.rate(sheet)

    # People slip on easy rows too, and more often the harder a row is. So does a weak model.
    human = ramp(slips, 0.001, 0.006) * (1 - ramp(flatness, 0.75, 0.9))
    trust = distinct * (1 - ramp(disputed - plain, 0.16, 0.24))
    if human > 0 and trust < 1 and num_classes > 2:
        # The wrong labels that people choose can still tell on them.
        model = fitted(most_pull=_MOST_PULL * human, faith=0)
        trust = max(trust, ramp(model.rate(sheet) - plain, 0.04, 0.08))
    if human * trust > 0.05:
        model = fitted(most_pull=_MOST_PULL * human, faith=_HUMAN_FAITH * human * trust)
    firm = flatness > 0.55 and plain > min(0.35 * disputed, 0.06)
    return Noise(model, blur, plain, disputed, firm, human * trust > 0.3)


def deblurred(sheet: Sheet, blur: Tensor | None) -> Sheet:
    """Without the probability that `_blur` accounts for. A trace is left, to keep the order."""
    if blur is None:
        return sheet
    chances = sheet.logs.exp()
    return sheet._replace(logs=(chances - chances @ blur).maximum(0.05 * chances).log())


def _blur(sheet: Sheet) -> Tensor:
    """``[V, C, C]`` the odds that a model gives to another class on a class's surest rows."""
    views, _, columns = sheet.logs.shape
    rows, classes = Anchors.of(sheet)
    sums = torch.zeros(views, columns, columns).index_add_(1, classes, sheet.logs[:, rows].exp())
    odds = (sums / sums.diagonal(dim1=1, dim2=2)[..., None]).nan_to_num() * (1 - torch.eye(columns))
    # What all pairs share is a matter of sharpness, and mutual odds near 1 cannot be undone.
    shared = odds.sort(2).values[..., 1:2].mean(1, keepdim=True) * (columns > 2)
    return (odds - shared).clamp(0, 0.8)


def _profile(sheet: Sheet) -> tuple[float, float]:
    """How often the very surest rows carry another label, and that as a share of the next rows'."""
    top, wide = Anchors.of(sheet, 0.15), Anchors.of(sheet, 0.6)
    slips, all_slips = (one.rate(sheet.labels) * len(one.rows) for one in (top, wide))
    # One imagined slip in each quarter keeps a small set from showing a slope by chance.
    return slips / len(top.rows), 3 * (slips + 1) / (all_slips - slips + 3)
