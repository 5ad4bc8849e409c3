"""The maths: tensors in, tensors out, and no Lightning."""

from lightning_symnoise._maths import (
    asymmetric_noise,
    crt_mass,
    crt_vote,
    instance_noise,
    neural_persistence,
    one_sided_noise,
    symmetric_noise,
    zero_loss_fractions,
)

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
