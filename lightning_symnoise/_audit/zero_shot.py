"""Predictions from how like each class's name a row is, which wrong labels cannot corrupt."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_symnoise._embedding import Described
from lightning_symnoise._maths import row_chunks, sample_of
from lightning_symnoise._scoring import Predictions

_LOGIT_SCALE = 4  # only stores the similarities as probabilities: the scorer fits their scale
_SAMPLE = 2_000


def zero_shot(described: Described, labels: Tensor) -> Predictions:
    """Among the classes that occur in the labels. A row without a vector has no prediction."""
    rows, names = (F.normalize(torch.from_numpy(one)) for one in described)
    known, size = rows[:, 0].isfinite(), len(names)
    counted = known & (labels >= 0)
    sizes = labels[counted].bincount(minlength=size)
    # Some names resemble everything. Each class weighs the same, or a large one would cancel out.
    centre = (1 / sizes[labels[counted]]) @ rows[counted] / (sizes > 0).sum()
    sample = rows[known][sample_of(int(known.sum()), _SAMPLE)]
    scale = _LOGIT_SCALE / ((sample - centre) @ names.T).std().clamp(min=1e-12)
    parts = []
    for chunk in row_chunks(len(rows), size):
        logits = ((rows[chunk] - centre) @ names.T * scale).masked_fill_(sizes == 0, -torch.inf)
        parts.append(Predictions.of(logits.softmax(1).nan_to_num_(0), labels[chunk]))
    return Predictions.join(parts)
