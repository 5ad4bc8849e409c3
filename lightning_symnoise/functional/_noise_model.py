"""A model of how given labels arise from true ones, fitted to held-out predictions.

The true class is drawn from q, a recalibrated form of the predictions. Whoever labels a row of
class c then answers y with odds ``odds[c, y] * q[y] ** pull``. With a pull of 0 that is a plain
transition matrix. Above 0, errors go to the classes that the row resembles and grow with its
difficulty, as people's do. docs/audit.md gives the reasons.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise.functional._evidence import surest

_STEPS = 30
_CHARGE = 0.02  # nats for each wrong label
_SURE = 0.4  # the share of each predicted class in which a prediction is taken to be right
_BLUNDERS = 3  # the rows of a data set on which any model may be sure and wrong


class Sheet(NamedTuple):
    """Labelled rows. A column is one class or, with many classes, several equally likely ones.

    Attributes:
        logs: ``[V, n, C]`` each of V models' log probability of a class in that column.
        labels: ``[n]`` the column of the given label.
        doubtful: ``[n, C]`` or ``[1, C]`` false where a column's label is never given in error.
        widths: ``[n, C]`` how many classes a column stands for; None where columns are classes.
    """

    logs: Tensor
    labels: Tensor
    doubtful: Tensor
    widths: Tensor | None = None


@dataclass(frozen=True)
class NoiseModel:
    """See the module's description.

    Attributes:
        sharpness: ``[V]`` the weight of each model's logs in the logits of the true class.
        bias: ``[C]`` added to those logits.
        odds: ``[C, C]`` of each label by true class, with ones on the diagonal. A single number
            where columns are not classes.
        pull: How far errors follow resemblance.
        blunder: The chance that the predictions say next to nothing about a row.
    """

    sharpness: Tensor
    bias: Tensor
    odds: Tensor
    pull: Tensor
    blunder: float

    def joint(self, sheet: Sheet) -> Tensor:
        """``[n, C]`` the chance that the true class is in a column and gets the given label."""
        logits = torch.einsum("v,vnc->nc", self.sharpness, sheet.logs) + self.bias
        logs, labels = _normalised(logits, sheet).clamp(min=-60), sheet.labels[:, None]
        # Faint rather than flat, so that the worst rows keep their order.
        chances = logs.exp().lerp(_normalised(0.1 * logs, sheet).exp(), self.blunder)
        appeal = (self.pull * logs).exp()
        if sheet.widths is None:
            odds = (self.odds * sheet.doubtful).fill_diagonal_(1)
            chosen, total = odds.T[sheet.labels], appeal @ odds.T
        else:
            slips = self.odds * sheet.doubtful
            chosen = (slips.gather(1, labels) * sheet.widths).scatter(1, labels, 1.0)
            lure = slips * appeal
            total = appeal + (lure * sheet.widths).sum(1, keepdim=True) - lure
        return chances * chosen * appeal.gather(1, labels) / total

    def others(self, sheet: Sheet) -> Tensor:
        """``[n, C]`` the chance of each true class given the label, with 0 for the label itself."""
        joint = self.joint(sheet)
        chances = joint / joint.sum(1, keepdim=True).clamp(min=1e-37)
        return chances.scatter(1, sheet.labels[:, None], 0)

    def rate(self, sheet: Sheet) -> float:
        """The expected share of wrong labels."""
        return float(self.others(sheet).sum(1).mean())


class Anchors(NamedTuple):
    """The rows that the models are surest of, and the class that they predict there."""

    rows: Tensor
    classes: Tensor

    @staticmethod
    def of(sheet: Sheet, share: float = _SURE) -> "Anchors":
        top, classes = sheet.logs.mean(0).topk(2)
        return Anchors.among(classes, top, share)

    @staticmethod
    def among(classes: Tensor, top: Tensor, share: float) -> "Anchors":
        """From ``[n, M]`` leading classes and how strongly each is predicted."""
        rows = surest(classes[:, 0], top[:, 0] - top[:, 1], share).nonzero()[:, 0]
        return Anchors(rows, classes[rows, 0])

    def rate(self, labels: Tensor) -> float:
        """The share of them that carry another label."""
        return float((labels[self.rows] != self.classes).float().mean())

    def odds(self, labels: Tensor, num_classes: int) -> Tensor:
        """``[K, K]`` each label's odds against the true class, shrunk towards their mean."""
        cells = self.classes * num_classes + labels[self.rows]
        counts = cells.bincount(minlength=num_classes**2).view(num_classes, -1).float()
        imagined = 2 * num_classes
        odds = counts + imagined * even_odds(self.rate(labels), num_classes)
        return (odds / (counts.diagonal()[:, None] + imagined)).fill_diagonal_(1)


def even_odds(rate: float, num_classes: int) -> float:
    """The odds of each wrong label under symmetric noise."""
    rate = min(max(rate, 1e-3), 0.9)
    return rate / (1 - rate) / (num_classes - 1)


def fit(sheet: Sheet, num_classes: int, rows: int, *, most_pull: float, faith: float) -> NoiseModel:
    """The likeliest model of a sample from ``rows`` rows.

    A blurred model with few wrong labels and a sharp one with many explain much the same labels.
    A small charge on each wrong label settles that for the first, and ``faith``, the weight of
    the belief that the anchors' predictions are right, for the second.
    """
    views, size, columns = sheet.logs.shape
    anchors, named = Anchors.of(sheet), sheet.widths is None
    even = even_odds(anchors.rate(sheet.labels), num_classes)
    pairs = (anchors.odds(sheet.labels, columns) / even).log() if named else torch.zeros(())
    free = {
        "sharpness": torch.full((views,), math.log(1.2 / views)),
        "bias": torch.zeros(columns),
        "level": torch.tensor(math.log(even)),
        "sources": torch.zeros(columns, 1),
        "pairs": pairs.fill_diagonal_(0) if named else pairs,
        "pull": torch.tensor(-1.0),
    }

    firmness = 0.5 + 0.1 * sheet.labels.bincount(minlength=columns)

    def model() -> NoiseModel:
        odds = free["level"] + (free["sources"] + free["pairs"] if named else 0)
        return NoiseModel(
            sharpness=free["sharpness"].clamp(max=4).exp(),
            bias=free["bias"] * named,
            odds=odds.clamp(-30, 10).exp(),
            pull=most_pull * free["pull"].sigmoid(),
            blunder=min(_BLUNDERS / rows, 0.01),
        )

    def loss() -> Tensor:
        optimizer.zero_grad()
        joint = model().joint(sheet) + 1e-25
        given = joint.sum(1)
        value = -given.log().sum() - faith * joint[anchors].log().sum()
        value += _CHARGE * (1 - joint.gather(1, sheet.labels[:, None])[:, 0] / given).sum()
        # Heavy tails: a pair stands out only on strong evidence, and then as far as it likes.
        unevenness = free["pairs"].square().log1p().sum() + free["sources"].square().sum()
        value += 0.1 * columns * unevenness
        value += (firmness * free["bias"].square()).sum()
        (value / size).backward()
        return value / size

    optimizer = torch.optim.LBFGS(
        [value.requires_grad_() for value in free.values()],
        max_iter=_STEPS,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )
    optimizer.step(loss)
    with torch.no_grad():
        return model()


def _normalised(logits: Tensor, sheet: Sheet) -> Tensor:
    if sheet.widths is None:
        return logits.log_softmax(1)
    return logits - (logits + sheet.widths.log()).logsumexp(1, keepdim=True)
