"""A hyperplane between the suspect rows and the others."""

import warnings

import torch
from torch import Tensor

_MOST_ROWS = 20_000


def separation(features: Tensor, suspect: Tensor) -> Tensor:
    """``[N]`` log-odds of being suspect, by unpenalised logistic regression with balanced classes.

    If all rows or none are suspect, they stay so.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    chosen = torch.randperm(len(suspect), device=suspect.device)[:_MOST_ROWS]
    rows, targets = features[chosen].float(), suspect[chosen].float()
    if targets.all() or not targets.any():
        return 2 * suspect.float() - 1
    spread, mean = torch.std_mean(rows, 0, correction=0)
    spread = spread.masked_fill(spread < 1e-7, 1)
    model = LogisticRegression(C=1e12, class_weight="balanced")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(((rows - mean) / spread).nan_to_num().cpu().numpy(), targets.cpu().numpy())
    plane, offset = torch.from_numpy(model.coef_[0]).to(rows), float(model.intercept_[0])
    parts = features.split(_MOST_ROWS)
    return torch.cat([(part.float() - mean) / spread @ plane + offset for part in parts])
