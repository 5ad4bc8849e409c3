"""Choose a device, and copy to it."""

import torch
from torch import Tensor

# These take their own copy before they return. MPS reads the source later, when it may be gone.
_COPY_AT_ONCE = {"cuda"}


def chosen_device(device: str | torch.device = "auto") -> torch.device:
    """``"auto"`` is the process's current accelerator, or the CPU if there is none."""
    if device == "auto":
        found = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        return found or torch.device("cpu")
    try:
        return torch.zeros(1, device=device).cpu().to(device).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(
            f"The device {device!r} can't be used ({cause}). Pass auto, cpu, mps, cuda or a "
            "numbered one such as cuda:1, as device= or --device."
        ) from error


def sent_to(values: Tensor, device: torch.device) -> Tensor:
    """A CPU tensor on a device, without waiting for the device where that is safe."""
    return values.to(device, non_blocking=device.type in _COPY_AT_ONCE)
