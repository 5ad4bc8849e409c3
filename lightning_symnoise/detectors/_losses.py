"""Arithmetic on rows that several methods need, none of it N x K."""

from torch import Tensor
from torch.nn import functional as F


def row_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """``[B]`` cross-entropies in full precision; 0 if unlabelled."""
    return F.cross_entropy(logits.float(), labels, reduction="none")


def mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    """The mean of the chosen values; 0, still with a gradient, if there are none."""
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
