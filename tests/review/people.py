"""Data, and people who review it."""

import torch

from lightning_symnoise import NoiseReport


def blobs(labels, seed=0, noise=0.1):
    """Inputs whose true classes are ``labels`` but for a share of ``noise``."""
    generator, classes = torch.Generator().manual_seed(seed), int(labels.max()) + 1
    wrong = torch.rand(len(labels), generator=generator) < noise
    x = torch.randn(len(labels), 6, generator=generator)
    x[torch.arange(len(labels)), (labels + wrong) % classes] += 4
    return x


def shuffled_labels(rows=400, classes=3, seed=0):
    return torch.randint(classes, (rows,), generator=torch.Generator().manual_seed(seed))


def sorted_labels(rows=400):
    return torch.arange(rows) // (rows // 2)


def held_out(x, labels, **options):
    """A report that knows no inputs."""
    chances = x[:, : int(labels.max()) + 1].softmax(1)
    return NoiseReport.from_probabilities(chances, labels, **options)


def review(report, count=60, seed=0, by=None):
    """Decide some rows at random. Also returns each one's class, by position."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(report), generator=generator)[:count]
    classes = torch.randint(-1, report.num_classes, (count,), generator=generator)
    return report.decide(rows, classes, by=by), dict(
        zip(rows.tolist(), classes.tolist(), strict=True)
    )


def decided(report, origins=None):
    """Each decided row's class, by its position or by its entry in ``origins``."""
    rows = report.decided if origins is None else torch.as_tensor(origins)[report.decided]
    return dict(zip(rows.tolist(), report.decisions.tolist(), strict=True))
