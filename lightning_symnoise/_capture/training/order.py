"""Whether a loader serves its rows class by class."""

from torch import Tensor

from lightning_symnoise._state import SORTED

_STANDARD_ERRORS = 5
_LEAST_KAPPA = 0.2


def order_notes(labels: Tensor, batch_size: int) -> dict[str, str]:
    """Compare each label with the one a batch earlier, so that order within a batch is free."""
    labels, lag = labels[labels >= 0], max(batch_size, 1)
    if (pairs := len(labels) - lag) <= 0:
        return {}
    chance = float((labels.bincount().double() / len(labels)).square().sum())
    excess = int((labels[lag:] == labels[:-lag]).sum()) / pairs - chance
    luck = _STANDARD_ERRORS * (chance * (1 - chance) / pairs) ** 0.5
    if excess <= max(luck, _LEAST_KAPPA * (1 - chance)):
        return {}
    return {
        SORTED: "The loader serves its rows class by class, so each prediction follows the batch "
        "before it more than the row itself. The noise rate is unknown, and the default rule "
        "changes no label. Train with shuffle=True."
    }
