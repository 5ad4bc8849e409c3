"""Tell whether a loss lowered the label's own logit, as ArcFace and its like do.

Such logits have seen the label, and dispute it on every row that is classified narrowly.
"""

from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._capture.head import Head

_LEAST_CORRELATION = 0.95  # half precision stays above it
_LEAST_SHIFT = 0.05  # of the logits' spread; far above rounding, and below any margin in use
_LEAST_ERRORS = 4  # standard errors; another branch that adds to the logits shifts rows at random
_FEWEST_ROWS = 16


def by_class(output: Tensor, classes: int) -> Tensor:
    """A head with several centres for each class is as near to a class as to its nearest."""
    return output if output.shape[1] == classes else output.unflatten(1, (classes, -1)).amax(2)


def needs_head(logits: Tensor, labels: Tensor, head: Head | bool) -> bool:
    """Whether the head's output should be read in place of ``[B, K]`` logits."""
    if not isinstance(head, Head) or (classes := logits.shape[1]) < 2:
        return False
    if len(head.output) != len(logits) or head.output.shape[1] % classes:
        return False
    follows, lowered = _compare(logits, by_class(head.output, classes), labels)
    return (follows or head.cosine) if head.shifted else (follows and lowered)


def has_margin(logits: Tensor, plain: Tensor, labels: Tensor) -> bool:
    return (
        logits.shape == plain.shape and logits.shape[1] > 1 and all(_compare(logits, plain, labels))
    )


def ranks_labels_last(logits: Tensor, labels: Tensor) -> bool:
    """What a margin does to an untrained network, and chance all but never."""
    known = labels >= 0
    enough = int(known.sum()) >= _FEWEST_ROWS and len(labels[known].unique()) > 2
    return enough and bool((logits.argmin(1) == labels)[known].all())


def _compare(logits: Tensor, plain: Tensor, labels: Tensor) -> tuple[bool, bool]:
    """Whether the other classes' logits are the plain ones scaled, and the label's is lower."""
    classes, labels = logits.shape[1], labels.cpu()
    known = (labels >= 0) & (labels < classes)
    own = F.one_hot(labels[known], classes).bool()
    leads, others = [], []
    for values in (logits.detach().cpu().double()[known], plain.detach().cpu().double()[known]):
        rest = values[~own].view(-1, classes - 1)
        leads.append(lead := values[own] - rest.mean(1))
        others.append(rest - rest.mean(1, keepdim=True) if classes > 2 else lead - lead.mean())
    seen, expected = (part.flatten() for part in others)
    slope = seen @ expected / (expected @ expected)
    shifts = (leads[0] / slope - leads[1]) / expected.square().mean().sqrt()
    error = float(shifts.std()) / len(shifts) ** 0.5 if len(shifts) > 1 else 0
    correlation = seen @ expected / (seen.norm() * expected.norm())
    lowered = shifts.mean() < -max(_LEAST_SHIFT, _LEAST_ERRORS * error)
    return bool(correlation > _LEAST_CORRELATION), bool(lowered)
