"""Small real trainings, recorded without Lightning, for the tests of the decision rule."""

from functools import cache

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

from lightning_symnoise._maths import Trajectory, observe
from lightning_symnoise._scoring import probe
from lightning_symnoise.functional import asymmetric_noise, symmetric_noise, zero_loss_fractions


def record(logits, labels):
    """The trajectory of ``[E, N, K]`` logits."""
    best_other, margins, losses = map(
        torch.stack, zip(*(observe(x, labels) for x in logits), strict=True)
    )
    fractions = torch.stack([zero_loss_fractions(m >= 0, labels, logits.shape[2]) for m in margins])
    epochs = torch.arange(len(logits))
    return Trajectory(labels, epochs, best_other.short(), margins.half(), losses.half(), fractions)


def train(features, labels, epochs, outputs=None, rate=3e-3, batch=64):
    torch.manual_seed(0)
    outputs = outputs or int(labels.max()) + 1
    network = nn.Sequential(
        nn.Linear(features.shape[1], 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
        nn.Linear(64, outputs),
    )
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    logits = torch.empty(epochs, len(labels), outputs)
    for epoch in logits:
        for rows in torch.randperm(len(labels)).split(batch):
            out = network(features[rows])
            optimizer.zero_grad()
            F.cross_entropy(out, labels[rows], ignore_index=-1).backward()
            optimizer.step()
            epoch[rows] = out.detach()
    return record(logits, labels)


@cache
def digits(noise, epochs=100, **settings):
    """A run that is long enough to memorise, and the true labels."""
    pixels, classes = load_digits(return_X_y=True)
    truth = torch.from_numpy(classes)
    labels = {
        "clean": truth,
        "symmetric": symmetric_noise(truth, 0.2),
        "asymmetric": asymmetric_noise(truth, 0.4, "mnist"),
    }[noise]
    return train(torch.from_numpy(pixels).float() / 16, labels, epochs, **settings), truth


@cache
def digit_probes(noise):
    """What the probes make of the pixels, which are the input of that network's head."""
    return probe(torch.from_numpy(load_digits().data), digits(noise)[0].labels, 10)


def blobs(truth, width=16, distance=1.5):
    """Features around one centre for each class."""
    generator = torch.Generator().manual_seed(1)
    centres = distance * torch.randn(int(truth.max()) + 1, width, generator=generator)
    return centres[truth] + torch.randn(len(truth), width, generator=generator)


def f1(flagged, wrong):
    return 200 * int((flagged & wrong).sum()) / int(flagged.sum() + wrong.sum())


def calibration_error(score, wrong):
    """Over ten bins of equal width, weighted by their rows."""
    bins = (10 * score).long().clamp(max=9)
    return sum(abs(float((score - wrong.float())[bins == n].sum())) for n in range(10)) / len(score)
