"""The few classes that each row could truly be, so that no array grows with all the classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths import mean_top_k
from lightning_symnoise._scoring.evidence import Predictions

OTHERS = 3  # the classes that are kept for a row besides its label
_TINY = 1e-12
_FEW_CLASSES = 128  # up to which a table of them all is quicker than a search


class Candidates(NamedTuple):
    """For each row its label, the likeliest other classes, and last one entry for all the rest.

    Rows lie along the last axis, which makes sums over the few classes several times quicker.

    Attributes:
        classes: ``[C, n]``; -1 for the rest, and for an empty place.
        logs: ``[V + 1, C, n]`` each model's log probability of one class in the entry, and then
            the log of that class's share of the labels.
        log_widths: ``[C, n]`` the log of the number of classes that the entry stands for.
    """

    classes: Tensor
    logs: Tensor
    log_widths: Tensor

    @staticmethod
    def of(models: Sequence[Predictions], labels: Tensor, shares: Tensor) -> "Candidates":
        """Classes that no row is labelled as, which have no share, are left out."""
        tops, size = [one.top for one in models], len(shares)
        listed = (tops[0] if len(tops) == 1 else mean_top_k(tops, size)).classes.long()
        listed = listed.masked_fill((listed == labels[:, None]) | (shares[listed] == 0), -1)
        empty = labels.new_full((len(labels), max(OTHERS - listed.shape[1], 1)), -1)
        classes = torch.cat([labels[:, None], listed, empty], 1)
        chances = [_lookup(one, classes, size).T for one in models]
        classes = classes.T.contiguous()
        widths, present = (classes >= 0).float(), int((shares > 0).sum())
        widths[-1] = present - widths.sum(0)
        sizes = shares[classes] * (classes >= 0)
        sizes[-1] = (1 - sizes.sum(0)) / widths[-1].clamp(min=1)
        logs = torch.stack([*chances, sizes])
        return Candidates(classes, logs.clamp_(min=_TINY).log_(), widths.log())

    def logits(self, weights: Tensor, biases: Tensor | None = None) -> Tensor:
        """``[C, n]`` of one class in each entry. The last of ``biases`` is for class -1."""
        logits = torch.tensordot(weights, self.logs, 1)
        return logits if biases is None else logits + biases[self.classes]


def _lookup(model: Predictions, classes: Tensor, size: int) -> Tensor:
    """A class that is not listed gets an even share of what is left."""
    listed, values = model.top.classes.long(), model.top.probabilities.float()
    places = values.masked_fill(listed < 0, 1)
    least = 1e-3 * places.amin(1, keepdim=True)  # stands in for a probability of 0
    # A trajectory lists the label however unlikely it is, so that entry bounds no other class.
    most = places.masked_fill_(listed == classes[:, :1], 1).amin(1, keepdim=True)
    unlisted = (size - (listed >= 0).sum(1, keepdim=True)).clamp(min=1)
    rest = ((1 - values.sum(1, keepdim=True)) / unlisted).clamp(least, most)
    if size <= _FEW_CLASSES:
        table = rest.repeat(1, size + 1).scatter_(1, listed + 1, values)
        table[:, :1] = rest
        result = table.gather(1, classes + 1)
    else:
        ordered, order = listed.sort(1)
        places = torch.searchsorted(ordered, classes).clamp_(max=listed.shape[1] - 1)
        found = (ordered.gather(1, places) == classes) & (classes >= 0)
        result = torch.where(found, values.gather(1, order.gather(1, places)), rest)
    result[:, 0] = torch.where(model.own > 0, model.own, least[:, 0])
    return result.masked_fill_(~model.known[:, None], 1 / size)
