"""The maths: tensors in, tensors out, and no Lightning."""

from lightning_symnoise.functional._vote import crt_mass, crt_vote, zero_loss_fractions

__all__ = ["crt_mass", "crt_vote", "zero_loss_fractions"]
