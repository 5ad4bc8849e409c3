"""Fit both models of label noise to one kind of prediction, and read each row under them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_symnoise._maths import TopK, rank_within, row_chunks, sample_of
from lightning_symnoise._scoring.candidates import OTHERS, Candidates
from lightning_symnoise._scoring.evidence import Predictions
from lightning_symnoise._scoring.resemblance import ByResemblance
from lightning_symnoise._scoring.transition import ByClass, Transition

ANCHORS = 0.4  # the most confident share of each predicted class
MOST_ROWS = 20_000  # that the models are fitted to


@dataclass(frozen=True)
class NoiseFit:
    """What one kind of prediction says of n labels.

    Attributes:
        by_resemblance, by_class: ``[n]`` the log odds that the label is wrong, under each model.
        margin: ``[n]`` the log odds of the label against the likeliest other class.
        pair: ``[n]`` the log odds with which that class gets this label.
        others: The likeliest true classes, and their probabilities, if the label is wrong.
        predicted: ``[n]`` the likeliest class before the label is looked at.
        rank: ``[n]`` from 0 for the most confident row of a predicted class, to 1.
    """

    model: ByResemblance
    by_resemblance: Tensor
    by_class: Tensor
    margin: Tensor
    pair: Tensor
    others: TopK
    predicted: Tensor
    rank: Tensor


def fit_noise(
    models: Sequence[Predictions],
    labels: Tensor,
    num_classes: int,
    trusted: Tensor,
    early: TopK | None = None,
) -> NoiseFit:
    """Every row has a label, of at least two classes in all. ``trusted`` is a mask of rows.

    ``early`` predictions choose the anchors, where the models have been pulled towards each label.
    """
    rows, shares = len(labels), labels.bincount(minlength=num_classes) / len(labels)

    def candidates(part: slice | Tensor) -> Candidates:
        return Candidates.of([one.rows(part) for one in models], labels[part], shares)

    def chunks() -> Iterator[tuple[slice, Candidates]]:
        if rows <= MOST_ROWS:
            return iter([(slice(None), sample)])
        return ((chunk, candidates(chunk)) for chunk in row_chunks(rows, 16))

    sample = candidates(sample_of(rows, MOST_ROWS))
    first = ByResemblance.fit(sample)
    by_resemblance, by_class, margin, pair, confidence = (torch.empty(rows) for _ in range(5))
    predicted = torch.empty_like(labels)
    for chunk, part in chunks():
        logits = part.logits(first.weights)
        by_resemblance[chunk] = first.log_odds(logits, part.log_widths)
        best, places = logits.masked_fill(part.classes < 0, -torch.inf).max(0, keepdim=True)
        predicted[chunk] = part.classes.gather(0, places)[0]
        confidence[chunk] = best[0] - (logits + part.log_widths).scatter_(
            0, places, -torch.inf
        ).logsumexp(0)
    confidence.round_(decimals=3)  # or rounding errors, which follow the label, would break ties
    if early is not None:
        predicted = torch.where(early.classes[:, 0] < 0, predicted, early.classes[:, 0])
        confidence = early.probabilities[:, 0].clone()

    # To dispute a trusted label is the model's own error, and no sign of noise.
    confidence.masked_fill_(trusted & (predicted != labels), -torch.inf)
    predicted = torch.where(trusted, labels, predicted)
    rank = rank_within(predicted, -confidence) / predicted.bincount()[predicted]
    transition = Transition(predicted[rank < ANCHORS], labels[rank < ANCHORS], shares)
    second = ByClass.fit(sample, transition, first.weights, shares)

    others = TopK(torch.empty(rows, OTHERS, dtype=torch.int32), torch.empty(rows, OTHERS))
    for chunk, part in chunks():
        logits = part.logits(second.weights, second.biases)
        margin[chunk] = logits[0] - logits.masked_fill(part.log_widths < 0, -torch.inf)[1:].amax(0)
        given = transition(part.classes, labels[chunk]).log()
        joint = logits + part.log_widths + given
        wrong = joint[1:].logsumexp(0)
        by_class[chunk] = wrong - joint[0]
        best, places = joint.masked_fill(part.classes < 0, -torch.inf)[1:].topk(OTHERS, 0)
        classes = part.classes[1:].gather(0, places)
        others.classes[chunk], others.probabilities[chunk] = classes.T, (best - wrong).exp().T
        pair[chunk] = given[1:].gather(0, places)[0] - transition(classes[0], classes[0]).log()
    return NoiseFit(first, by_resemblance, by_class, margin, pair, others, predicted, rank)
