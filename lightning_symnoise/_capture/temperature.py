"""Give logits that no softmax has seen, such as cosines, the scale that one would have."""

import torch
from torch import Tensor

_MOST_CELLS, _FEWEST_ROWS = 1 << 16, 8
_OCTAVES, _STEPS = 4, 33  # the spreads that are tried, to either side of 1


class Temperature:
    """The factor with the least cross-entropy on the rows so far, found without a wait.

    The factors tried are multiples of the first rows' own spread, so their scale does not matter.
    """

    def __init__(self) -> None:
        self._factors: Tensor | None = None
        self._losses: Tensor | float = 0.0

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits.float()
        step = 1 + (len(logits) - 1) // max(_MOST_CELLS // logits.shape[1], _FEWEST_ROWS)
        finite = logits[::step].isfinite().all(1, keepdim=True)
        sample, labels = logits[::step].where(finite, 0), labels[::step, None]
        if self._factors is None:
            spread = sample.var(1).mean().sqrt()
            powers = torch.linspace(-_OCTAVES, _OCTAVES, _STEPS, device=logits.device).float()
            self._factors = (2**powers / spread).where(spread > 0, 2**powers)
        leads = sample - sample.gather(1, labels.clamp(min=0))
        losses = (self._factors[:, None, None] * leads).logsumexp(2)
        self._losses = self._losses + (losses * (finite & (labels >= 0))[:, 0]).sum(1)
        # With nothing to choose by, as when a class is masked out, the logits stay as they are.
        factor = self._factors.gather(0, self._losses.argmin()[None])
        return logits * factor.where(self._losses.amax() > 0, 1)
