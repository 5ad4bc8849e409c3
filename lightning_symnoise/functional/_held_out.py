"""From predictions for rows that a model never saw to a verdict on each of their labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import class_sizes
from lightning_symnoise.functional._hst import Belief, mean_belief
from lightning_symnoise.functional._noise_model import Anchors, NoiseModel, Sheet, fit
from lightning_symnoise.functional._sheets import HeldOut, Layout
from lightning_symnoise.functional._verdict import LEADING_CLASSES, Verdict
from lightning_symnoise.functional._vote import row_chunks

_CELLS = 400_000  # the model is fitted to a sample of about this many rows times columns
_MOST_PULL = 0.35
_LOWEST_CUT, _SURELY = 0.25, 0.9
FAITH, THRIFT, FAITH0, THRIFT0, RELABEL = 1.0, 0.07, 0.0, 0.05, 0.5


class Finding(NamedTuple):
    """A verdict, and what its warnings need.

    Attributes:
        learnt: Whether the predictions say anything about the labels.
        unlearnt: ``[K]`` the classes that are never predicted for a row of their own.
        plain_rate: The noise rate if errors had nothing to do with difficulty.
        disputed: The share of labels that are not the predicted class.
    """

    verdict: Verdict
    learnt: bool
    unlearnt: Tensor
    plain_rate: float
    disputed: float


def judge_held_out(
    views: Sequence[HeldOut], labels: Tensor, num_classes: int, trusted: Sequence[int] = ()
) -> Finding:
    """Judge the rows that have a label and a prediction. The others get score 0."""
    mean = mean_belief([view.belief for view in views], num_classes)
    predicted = _predicted(mean, labels, num_classes)
    judged = labels.masked_fill(predicted < 0, -1)
    rows = (judged >= 0).nonzero()[:, 0]
    sizes = class_sizes(judged, num_classes)
    unlearnt = (sizes > 0) & (class_sizes(judged[predicted == judged], num_classes) == 0)
    vouched = torch.zeros_like(unlearnt).index_fill(0, torch.tensor(trusted).long(), True)
    own = torch.stack([view.own for view in views]).float().mean(0)
    learnt = int((sizes > 0).sum()) > 1 and _is_learnt(mean.rows(rows), own[rows], judged[rows])

    score, support, cautious = torch.zeros(3, len(labels))
    rivals, plain_rate = predicted.clone(), 0.0
    if learnt:
        layout = Layout(views, mean, judged, ~(vouched | unlearnt))
        plain, full = _models(layout, rows)
        for chunk in row_chunks(len(rows), 4 * layout.width):
            part = rows[chunk]
            sheet, classes = layout.sheet(part)
            others = _others(full, sheet)
            support[part], column = others.masked_fill(classes < 0, -1).max(1)
            score[part], rivals[part] = others.sum(1), classes.gather(1, column[:, None])[:, 0]
            others = _others(plain, sheet)
            cautious[part] = others.gather(1, column[:, None])[:, 0]
            plain_rate += float(others.sum()) / len(rows)
    # Without evidence a row is as suspect as any other, and the predictions only order such rows.
    blind = rows[(unlearnt[judged[rows]] | (not learnt)) & ~vouched[judged[rows]]]
    usual = float(score.sum()) / max(1, len(rows) - len(blind))
    score[blind] = min(usual, 0.2) + 0.01 * (1 - own[blind]).clamp(0, 1)

    score = score.clamp(0, 1)
    flagged = (score >= _best_cut(score)) & (rivals >= 0)
    relabel = flagged & (support.minimum(cautious) > RELABEL)
    suggested = torch.where(flagged | (labels < 0), rivals, labels)
    verdict = Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel,
        drop=flagged & ~relabel & (score > _SURELY) & (support < RELABEL),
        score=score,
        mass=mean.of(suggested),
        classes=mean.classes[:, :LEADING_CLASSES],
        weights=mean.probabilities[:, :LEADING_CLASSES],
        noise_rate=float(score.sum(dtype=torch.float64)) / max(1, len(rows)),
        window=(0, 0),
    )
    disputed = int((predicted != judged)[rows].sum()) / max(1, len(rows))
    return Finding(verdict, learnt, unlearnt, plain_rate, disputed)


def _predicted(mean: Belief, labels: Tensor, num_classes: int) -> Tensor:
    """The likeliest class, among those that some row has if one of them is listed."""
    present = class_sizes(labels, num_classes) > 0
    places = (mean.probabilities * present[mean.classes]).argmax(1, keepdim=True)
    return mean.classes.gather(1, places)[:, 0]


def _is_learnt(mean: Belief, own: Tensor, labels: Tensor) -> bool:
    """Whether labels get more probability than they would if they were shuffled."""
    classes, chances = mean.classes.clamp(min=0), mean.probabilities
    width = int(max(classes.max(), labels.max())) + 1
    shares = labels.bincount(minlength=width) / len(labels)
    usual = torch.zeros(width).index_add_(0, classes.flatten(), chances.flatten()) / len(labels)
    squares = (shares[classes] * chances * (chances - 2 * usual[classes])).sum(1).mean()
    spread = (squares + (shares * usual**2).sum()).clamp(min=1e-12).sqrt()
    return float((mean.of(labels) - usual[labels]).mean() / spread) * math.sqrt(len(labels)) > 3.5


def _models(layout: Layout, rows: Tensor) -> tuple[NoiseModel, NoiseModel]:
    """The least noise that explains the labels, and our best estimate of it."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        sheet, _ = layout.sheet(rows[order[: max(_CELLS // (layout.width + 6), 10_000)]])
        # People who err on hard rows slip on some easy ones too. Without slips, it is the model.
        slips = Anchors.of(sheet).rate(sheet.labels)
        pull = _MOST_PULL * min(max((slips - 0.003) / 0.007, 0), 1)
        size = layout.num_classes, len(rows)
        return (
            fit(sheet, *size, most_pull=0, faith=FAITH0, thrift=THRIFT0),
            fit(sheet, *size, most_pull=pull, faith=FAITH * min(1, 10 / layout.num_classes) ** 2, thrift=THRIFT),
        )


def _others(model: NoiseModel, sheet: Sheet) -> Tensor:
    """``[n, C]`` the chance of each true class given the label, with 0 for the label itself."""
    joint = model.joint(sheet)
    chances = joint / joint.sum(1, keepdim=True).clamp(min=1e-37)
    return chances.scatter(1, sheet.labels[:, None], 0)


def _best_cut(score: Tensor) -> float:
    """The score from which flags have the highest expected F1."""
    likely = score[score >= _LOWEST_CUT].sort(descending=True).values
    if not len(likely):
        return _LOWEST_CUT
    f1 = likely.double().cumsum(0) / (torch.arange(1, len(likely) + 1) + score.sum())
    return float(likely[f1.argmax()])
