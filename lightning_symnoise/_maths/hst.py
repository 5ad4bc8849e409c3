"""The H-Stability Test of Section 3.3: a mean over independent members."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from lightning_symnoise._maths.chunks import row_chunks
from lightning_symnoise._maths.top_k import TopK, mean_top_k

Rule = Literal["auto", "mean", "unanimous"]


def entropy(top_k: TopK, num_classes: int) -> Tensor:
    """As a share of log K. What is not listed counts as spread evenly over the other classes."""
    listed = top_k.probabilities
    others = (num_classes - (top_k.classes >= 0).sum(1)).clamp(min=1)
    rest = (1 - listed.sum(1)).clamp(min=0)
    nats = torch.special.entr(listed).sum(1) + others * torch.special.entr(rest / others)
    return (nats / torch.tensor(num_classes).log()).clamp(max=1)


def low_entropy_test(mean: TopK, labels: Tensor, num_classes: int, max_entropy: float) -> Tensor:
    """The test for large ensembles: the mean is sure of a class that is not the label."""
    differs = (labels >= 0) & (mean.probabilities[:, 0] > mean.of(labels))
    return differs & (entropy(mean, num_classes) <= max_entropy)


def unanimous_test(top_ks: Sequence[TopK], labels: Tensor) -> Tensor:
    """The test for small ensembles: every member predicts one class, which is not the label."""
    tops = torch.stack([one.classes[:, 0] for one in top_ks])
    return (tops == tops[0]).all(0) & (tops[0] != labels) & (tops[0] >= 0) & (labels >= 0)


def agreement(top_ks: Sequence[TopK]) -> float:
    """The share of rows on which two members predict the same class, averaged over pairs."""
    tops = torch.stack([one.classes[:, 0] for one in top_ks])
    same = [(tops[:n] == tops[n]).float().mean(1) for n in range(1, len(tops))]
    return float(torch.cat(same).mean()) if same else 1.0


def settling(top_ks: Sequence[TopK], num_classes: int) -> list[float]:
    """The share of rows whose mean changes its class when the 2nd, 3rd, ... member is added."""
    tops = [mean_top_k(top_ks[: n + 1], num_classes).classes[:, 0] for n in range(len(top_ks))]
    return [float((tops[n] != tops[n - 1]).float().mean()) for n in range(1, len(tops))]


def theorem_5(top_ks: Sequence[TopK], truth: Tensor) -> tuple[float, float, float]:
    """The residuals' mean correlation, the bound, and the mean's actual distance from the truth.

    A residual is a member's probabilities minus the one-hot truth. Norms are root mean squares
    over the rows.
    """
    n = len(top_ks)
    gram = torch.zeros(n, n, dtype=torch.float64)
    for chunk in row_chunks(len(truth), max(one.classes.shape[1] for one in top_ks) ** 2):
        parts = [one.rows(chunk) for one in top_ks]
        right = [float(one.of(truth[chunk]).sum()) for one in parts]
        for i, j in torch.triu_indices(n, n).T.tolist():
            shared = parts[i].classes[:, :, None] == parts[j].classes[:, None]
            products = parts[i].probabilities[:, :, None] * parts[j].probabilities[:, None]
            gram[i, j] += float((products * shared).sum()) - right[i] - right[j] + len(shared)
    gram = (gram + gram.triu(1).T) / len(truth)
    norms = gram.diagonal().clamp(min=1e-12).sqrt()
    cosines = (gram / norms.outer(norms)).abs().clamp(max=1)
    correlation = float(cosines.triu(1).sum()) / max(1, n * (n - 1) / 2)
    bound = float(norms.max()) * (1 / n + (n - 1) / n * correlation) ** 0.5
    return correlation, bound, float(gram.mean().clamp(min=0).sqrt())
