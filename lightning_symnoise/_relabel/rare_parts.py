"""The rows that the default policy leaves, so that it does not wipe out a tag or a token class."""

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes
from lightning_symnoise._report import BaseReport, Parts
from lightning_symnoise._tasks import MultiLabel, Tokens


def among_the_last(report: BaseReport, relabel: Tensor, drop: Tensor) -> Tensor:
    """The rows whose changes would together leave none of some class."""
    if (parts := report._parts) is None:
        return torch.zeros_like(report.flagged)
    classes = _classes(parts)
    lost = torch.where(relabel[parts.rows], parts.suspect, drop[parts.rows])
    left = class_sizes(classes[~lost], parts.task.width)
    return _rows_with(report, parts, lost & (classes >= 0) & (left == 0)[classes])


def _classes(parts: Parts) -> Tensor:
    """``[U]`` the tag or the token class that a unit has, or -1."""
    if isinstance(parts.task, MultiLabel):
        return parts.parts.long().masked_fill(parts.labels == 0, -1)
    return (
        parts.labels.long() if isinstance(parts.task, Tokens) else torch.full_like(parts.rows, -1)
    )


def _rows_with(report: BaseReport, parts: Parts, units: Tensor) -> Tensor:
    return torch.zeros_like(report.flagged).index_fill_(0, parts.rows[units].long(), True)
