"""The maths: tensors in, tensors out, and no Lightning."""

from lightning_symnoise.functional._noise import (
    asymmetric_noise,
    instance_noise,
    one_sided_noise,
    symmetric_noise,
)
from lightning_symnoise.functional._persistence import neural_persistence
from lightning_symnoise.functional._vote import crt_mass, crt_vote, zero_loss_fractions

__all__ = [
    "asymmetric_noise",
    "crt_mass",
    "crt_vote",
    "instance_noise",
    "neural_persistence",
    "one_sided_noise",
    "symmetric_noise",
    "zero_loss_fractions",
]
