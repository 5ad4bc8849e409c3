"""Data modules for public sets and for any ``.npz``, with noise injected on request."""

from lightning_symnoise.data._modules import (
    CIFAR10DataModule,
    CIFAR10NDataModule,
    CIFAR100DataModule,
    DigitsDataModule,
    MNISTDataModule,
    NPZDataModule,
)

__all__ = [
    "CIFAR10DataModule",
    "CIFAR10NDataModule",
    "CIFAR100DataModule",
    "DigitsDataModule",
    "MNISTDataModule",
    "NPZDataModule",
]
