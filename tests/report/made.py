"""Reports for tests."""

import torch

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
