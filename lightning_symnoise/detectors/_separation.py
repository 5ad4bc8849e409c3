"""A hyperplane between the suspect rows and the others."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_ROWS, _ITERATIONS = 20_000, 100


def separation(features: Tensor, suspect: Tensor) -> Tensor:
    """``[N]`` log-odds of being suspect, by unpenalised logistic regression with balanced classes.

    If all rows or none are suspect, they stay so.
    """
    chosen = torch.randperm(len(suspect), device=suspect.device)[:_MOST_ROWS]
    rows, targets = features[chosen].float(), suspect[chosen].float()
    if targets.all() or not targets.any():
        return 2 * suspect.float() - 1
    spread, mean = torch.std_mean(rows, 0, correction=0)
    spread = spread.masked_fill(spread < 1e-7, 1)
    rows = (rows - mean) / spread
    shares = torch.where(targets > 0, 0.5 / targets.sum(), 0.5 / (1 - targets).sum())
    plane = rows.new_zeros(rows.shape[1] + 1)

    def objective() -> Tensor:
        odds = rows @ plane[1:] + plane[0]
        misses = shares * (odds.sigmoid() - targets)
        plane.grad = torch.cat([misses.sum()[None], misses @ rows])
        return F.binary_cross_entropy_with_logits(odds, targets, shares, reduction="sum")

    torch.optim.LBFGS(
        [plane],
        max_iter=_ITERATIONS,
        tolerance_grad=1e-4,
        history_size=10,
        line_search_fn="strong_wolfe",
    ).step(objective)
    parts = features.split(_MOST_ROWS)
    return torch.cat([(part.float() - mean) / spread @ plane[1:] + plane[0] for part in parts])
