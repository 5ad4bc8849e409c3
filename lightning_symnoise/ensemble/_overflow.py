"""Under ``16-mixed`` all members share one gradient scaler, which no single one may ruin."""

from collections.abc import Sequence

from torch.amp import GradScaler

from lightning_symnoise._state import EnsembleState
from lightning_symnoise.detectors import Detector


class OverflowGuard:
    """The scaler skips everyone's step and halves its scale for as long as one member overflows."""

    def __init__(self) -> None:
        self._highest_scale, self._diverged = 0.0, 0

    def check(
        self, scaler: GradScaler, ensemble: EnsembleState, members: Sequence[Detector]
    ) -> bool:
        """Stop the members that overflow even unscaled, and say whether there were any.

        Call it before a step, when every process has the same gradients and so stops the same ones.
        """
        scale, active = scaler.get_scale(), ensemble.active()
        self._highest_scale = max(self._highest_scale, scale)
        lost = [place for place in active if scale <= 1 and _overflows(members[place])]
        if lost == active:  # then the batch is to blame
            return False
        for place in lost:
            ensemble.members[place].stopped = "diverged"
        diverged = sum(member.stopped == "diverged" for member in ensemble.members)
        if diverged > self._diverged:  # at a low scale, the others' small gradients would vanish
            scaler.load_state_dict(scaler.state_dict() | {"scale": self._highest_scale})
        self._diverged = diverged
        return bool(lost)


def _overflows(member: Detector) -> bool:
    gradients = (weight.grad for weight in member.parameters() if weight.grad is not None)
    return not all(gradient.sum().isfinite() for gradient in gradients)
