"""Batches and sweeps for calling a detector by hand."""

import torch
from torch.nn import functional as F

from lightning_symnoise.detectors import Batch, Sweep


def batch_of(detector, inputs, labels, index=None):
    index = torch.arange(len(labels)) if index is None else index
    logits = [network(inputs) for network in detector.networks]
    return Batch(inputs=inputs, labels=labels, index=index, logits=logits)


def sweep_of(logits, labels, errors=(0.1,), **fields):
    probabilities, classes = logits.softmax(1).topk(min(10, logits.shape[1]))
    usual = {"steps": 100, "measured": {}, "max_epochs": 100, "noise_rate": 0.2, "optimizer": None}
    return Sweep(
        labels=labels,
        num_classes=logits.shape[1],
        classes=classes,
        probabilities=probabilities,
        losses=F.cross_entropy(logits, labels, reduction="none"),
        errors=errors,
        total=lambda value: value,
        **usual | fields,
    )


@torch.no_grad()
def end_epoch(detector, inputs, labels, **fields):
    """By default the error is below the noise rate, which ends a warm-up."""
    batch = batch_of(detector, inputs, labels)
    fields = {"measured": detector.measure(batch), "optimizer": detector.optimizer()} | fields
    sweep = sweep_of(detector.predict(batch), labels, **fields)
    detector.end_epoch(sweep)
    return sweep


def guesses(n, classes, seed, sharpness=2.5):
    """Logits that know the true class roughly, and labels of which a quarter are redrawn."""
    generator = torch.Generator().manual_seed(seed)
    truth, other = torch.randint(classes, (2, n), generator=generator)
    logits = sharpness * F.one_hot(truth, classes) + torch.randn(n, classes, generator=generator)
    return logits, torch.where(torch.rand(n, generator=generator) < 0.25, other, truth)
