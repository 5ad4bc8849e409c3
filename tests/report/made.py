"""Reports for tests."""

import torch
from torch import Tensor

from lightning_symnoise.report import NoiseReport, ReportWarning


def small_report(**changes) -> NoiseReport:
    """Six rows, one of each kind. ``samples/`` holds this report, so it must not change."""
    fields = {
        "ids": torch.tensor([10, 11, 12, 13, 14, 15]),
        "labels": torch.tensor([0, 1, 2, -1, -1, 1]),
        "suggested": torch.tensor([0, 2, 0, 1, -1, 2]),
        "flagged": torch.tensor([False, True, True, False, False, True]),
        "score": torch.tensor([0.125, 0.75, 1.0, 0.0, 0.0, 0.75]),
        "action": torch.tensor([0, 1, 2, 0, 0, 3], dtype=torch.int8),
        "seen": torch.tensor([True, True, True, True, False, True]),
        "mass": torch.tensor([0.875, 0.75, 1.0, 0.5, 0.0, 0.625]),
        "top_classes": torch.tensor([[0, 1], [2, 1], [0, -1], [1, 0], [-1, -1], [2, 1]]),
        "top_weights": torch.tensor([[7, 1], [6, 2], [8, 0], [4, 3], [0, 0], [5, 1]]) / 8,
        "noise_rate": 0.625,
        "num_classes": 3,
        "class_names": ("cat", "dog", "émeu"),
        "window": (2, 9),
        "source": "crt",
        "warnings": (ReportWarning("too_short", "Train for longer."),),
    }
    return NoiseReport(**{**fields, **changes})


def checked_report(**changes) -> NoiseReport:
    """`small_report` with a spot check's fields. ``samples/`` holds this one too."""
    plain = small_report()
    fields = {
        "score": torch.tensor([0.0, 0.75, 1.0, 0.0, 0.0, 0.75]),
        "checked": [0, 2],
        "answers": [0, -1],
        "noise_rate_interval": (0.5, 0.75),
        "_uncalibrated": (plain.score, plain.suggested, plain.mass),
    }
    return small_report(**{**fields, **changes})


def posterior_report(
    rows: int = 5_000,
    transition: Tensor | None = None,
    *,
    believed: Tensor | None = None,
    sharpness: float = 3.0,
    seed: int = 0,
    **changes,
) -> tuple[NoiseReport, Tensor]:
    """A report on Gaussian classes, and the true labels.

    Its scores are exact chances, unless it has ``believed`` in another transition matrix.
    """
    transition = symmetric(0.2) if transition is None else transition
    generator, classes = torch.Generator().manual_seed(seed), len(transition)
    truth = torch.randint(classes, (rows,), generator=generator)
    labels = torch.multinomial(transition[truth], 1, generator=generator)[:, 0]
    features = torch.randn(rows, classes, generator=generator)
    features[torch.arange(rows), truth] += sharpness
    top_k = transition if believed is None else believed
    chances = (sharpness * features + top_k.T[labels].log()).softmax(1)
    score = chances.scatter(1, labels[:, None], 0).sum(1).clamp(max=1)
    weights, top = chances.topk(min(classes, 4))
    fields = {
        "labels": labels,
        "suggested": top[:, 0],
        "flagged": top[:, 0] != labels,
        "score": score,
        "action": (top[:, 0] != labels).to(torch.int8),
        "mass": weights[:, 0],
        "top_classes": top,
        "top_weights": weights,
        "noise_rate": score.mean(),
    }
    return random_report(rows, classes, **{**fields, **changes}), truth


def symmetric(rate: float, classes: int = 4) -> Tensor:
    return torch.full((classes, classes), rate / (classes - 1)).fill_diagonal_(1 - rate)


def random_report(rows: int, classes: int = 10, seed: int = 0, **changes) -> NoiseReport:
    """About half of the rows are flagged, and many scores tie."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (rows,), generator=generator)
    score = torch.randint(101, (rows,), generator=generator) / 100
    flagged = score > 0.5
    suggested = torch.where(flagged, (labels + 1) % classes, labels)
    fields = {
        "ids": torch.randperm(rows, generator=generator),
        "labels": labels,
        "suggested": suggested,
        "flagged": flagged,
        "score": score,
        "action": flagged.to(torch.int8),
        "seen": torch.ones_like(flagged),
        "mass": score,
        "top_classes": suggested[:, None],
        "top_weights": score[:, None],
        "noise_rate": 0.5,
        "num_classes": classes,
        "source": "crt",
    }
    return NoiseReport(**{**fields, **changes})
