"""A small problem with planted flips, for tests of pools and detectors."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_symnoise.functional import symmetric_noise

K, WIDTH = 3, 6


def blobs(n=240, noise=0.2, seed=0):
    """Inputs, given labels and true labels."""
    generator = torch.Generator().manual_seed(seed)
    truth = torch.arange(n) % K
    x = 3 * torch.eye(WIDTH)[truth] + 0.7 * torch.randn(n, WIDTH, generator=generator)
    return x, symmetric_noise(truth, noise, num_classes=K, seed=seed), truth


def loader(n=240, batch_size=40, **options):
    """Unshuffled, so that runs can be compared bit for bit; the classes alternate anyway."""
    return DataLoader(TensorDataset(*blobs(n)[:2]), batch_size, **options)


def mlp(outputs):
    return nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, outputs))


def quick(parameters):
    return torch.optim.Adam(parameters, lr=0.02)


def weights(module):
    tensors = (*module.parameters(), *module.buffers())
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])
