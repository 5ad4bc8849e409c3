"""From predictions for rows that a model never saw to a verdict on each of their labels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._chances import mean_score
from lightning_symnoise.functional._evidence import class_sizes
from lightning_symnoise.functional._explaining import Noise, deblurred, explain
from lightning_symnoise.functional._hst import Belief, mean_belief
from lightning_symnoise.functional._remedies import best_threshold
from lightning_symnoise.functional._sheets import HeldOut, Layout
from lightning_symnoise.functional._verdict import LEADING_CLASSES, Verdict
from lightning_symnoise.functional._vote import row_chunks

_CELLS = 400_000  # the model is fitted to a sample of about this many rows times columns
_SURELY_WRONG, _LIKELY_CLASS = 0.9, 0.35
# The share of the model's own doubt that counts against a label whatever the fit says. It keeps
# the ranking meaningful where next to no noise is found.
_DOUBT = 0.005


class Finding(NamedTuple):
    """A verdict, and what its warnings need.

    Attributes:
        unlearnt: ``[K]`` the classes that are never predicted for a row of their own.
        noise: None if the predictions say nothing about the labels.
    """

    verdict: Verdict
    unlearnt: Tensor
    noise: Noise | None


def judge_held_out(
    views: Sequence[HeldOut], labels: Tensor, num_classes: int, trusted: Sequence[int] = ()
) -> Finding:
    """Judge the rows that have a label and a prediction. The others get score 0.

    It fits a model, so gradients must be on.
    """
    mean = mean_belief([view.belief for view in views], num_classes)
    predicted = _predicted(mean, labels, num_classes)
    judged = labels.masked_fill(predicted < 0, -1)
    rows = (judged >= 0).nonzero()[:, 0]
    sizes = class_sizes(judged, num_classes)
    unlearnt = (sizes > 0) & (class_sizes(judged[predicted == judged], num_classes) == 0)
    vouched = torch.zeros_like(unlearnt).index_fill(0, torch.tensor(trusted).long(), True)
    own = torch.stack([view.own for view in views]).float().mean(0)
    learnt = int((sizes > 0).sum()) > 1 and _is_learnt(mean.rows(rows), judged[rows])

    score, support = torch.zeros(2, len(labels))
    rivals, noise = predicted.clone(), None
    if learnt:
        layout = Layout(views, mean, judged, ~(vouched | unlearnt))
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        sample, _ = layout.sheet(rows[order[: max(_CELLS // (layout.width + 6), 10_000)]])
        noise = explain(sample, layout.num_classes, len(rows))
        for chunk in row_chunks(len(rows), 4 * layout.width):
            part = rows[chunk]
            sheet, classes = layout.sheet(part)
            others = noise.model.others(deblurred(sheet, noise.blur))
            support[part], column = others.masked_fill(classes < 0, -1).max(1)
            score[part], rivals[part] = others.sum(1), classes.gather(1, column[:, None])[:, 0]
    # Without evidence a row is as suspect as any other.
    blind = rows[(unlearnt[judged[rows]] | (not learnt)) & ~vouched[judged[rows]]]
    usual = float(score.sum()) / max(1, len(rows) - len(blind))
    score[blind] = min(usual, 0.15)
    doubted = rows[~vouched[judged[rows]]]
    score[doubted] = score[doubted].lerp(1 - own[doubted], _DOUBT).clamp(0, 1)

    firm = noise is not None and noise.firm
    flagged = (score >= best_threshold(score)) & (rivals >= 0)
    relabel = flagged & (support > (1 - score).clamp(min=_LIKELY_CLASS)) & firm
    if noise is not None and noise.human and int((sizes > 0).sum()) == 2:
        relabel &= score > _SURELY_WRONG  # the choice of wrong label cannot confirm that reading
    suggested = torch.where(flagged | (labels < 0), rivals, labels)
    verdict = Verdict(
        suggested=suggested,
        flagged=flagged,
        relabel=relabel,
        drop=flagged & ~relabel & (score > _SURELY_WRONG) & firm,
        score=score,
        mass=mean.of(suggested),
        classes=mean.classes[:, :LEADING_CLASSES],
        weights=mean.probabilities[:, :LEADING_CLASSES],
        noise_rate=mean_score(score, judged >= 0),
        window=(0, 0),
    )
    return Finding(verdict, unlearnt, noise)


def _predicted(mean: Belief, labels: Tensor, num_classes: int) -> Tensor:
    """The likeliest class, among those that some row has if one of them is listed."""
    present = class_sizes(labels, num_classes) > 0
    places = (mean.probabilities * present[mean.classes]).argmax(1, keepdim=True)
    return mean.classes.gather(1, places)[:, 0]


def _is_learnt(mean: Belief, labels: Tensor) -> bool:
    """Whether labels get more probability than they would if they were shuffled."""
    classes, chances = mean.classes.clamp(min=0), mean.probabilities
    width = int(max(classes.max(), labels.max())) + 1
    shares = labels.bincount(minlength=width) / len(labels)
    usual = torch.zeros(width).index_add_(0, classes.flatten(), chances.flatten()) / len(labels)
    squares = (shares[classes] * chances * (chances - 2 * usual[classes])).sum(1).mean()
    spread = (squares + (shares * usual**2).sum()).clamp(min=1e-12).sqrt()
    return float((mean.of(labels) - usual[labels]).mean() / spread) * math.sqrt(len(labels)) > 3.5
