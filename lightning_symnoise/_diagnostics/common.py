"""Reasons to doubt a verdict that every entry point shares, and what to do about each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_symnoise._maths import class_sizes
from lightning_symnoise._scoring import Scores, Verdict

Note = tuple[str, str]  # a warning's code and message

WIDE = 0.2  # a range beyond this leaves the flags little meaning
_NOTABLE = 0.03  # a noise rate that a user would not want to miss
_NAMES_SHOWN = 5


class Advice(NamedTuple):
    """An entry point's own remedies, and the warning for a wide range whose cause it knows."""

    to_learn: str
    to_narrow: str
    cause: Note | None = None


def diagnose(
    verdict: Verdict, labels: Tensor, names: Sequence[str] | None, advice: Advice
) -> list[Note]:
    """The gravest first."""
    classes = of_classes(verdict, labels, names) if verdict.scores.learnt else ()
    return [*diagnose_range(verdict.scores, advice), *classes]


def diagnose_range(scores: Scores, advice: Advice) -> list[Note]:
    if not scores.learnt:
        message = "The predictions fit the labels no better than chance, so no label can be judged."
        return [("nothing_learnt", f"{message} {advice.to_learn}")]
    return list(_of_range(scores, advice))


def is_wide(scores: Scores) -> bool:
    return scores.rate_range[1] - scores.rate_range[0] > WIDE


def _of_range(scores: Scores, advice: Advice) -> Iterator[Note]:
    if scores.misspecified:
        yield (
            "model_misspecified",
            "The model disputes labels where it is most confident in a way that noise need not "
            "explain: it is wrong about a whole subgroup, or gives many rows a probability of "
            "exactly 1. So the default rule changes no label. Do a spot check, or use a more "
            "flexible or better calibrated model. Of a float32 sigmoid, pass both columns of the "
            "softmax.",
        )
    elif is_wide(scores):
        yield advice.cause or (
            "weak_model",
            "The model cannot tell wrong labels from hard samples here, so the range is wide and "
            "many suspects may have right labels. Review by score from the top, or do a spot "
            f"check. {advice.to_narrow}",
        )
    elif scores.rate_range[1] > max(2 * scores.rate, _NOTABLE):
        yield (
            "rate_may_be_low",
            f"Wrong labels on hard samples pass for difficulty, so the noise rate may be "
            f"{scores.rate_range[1]:.1%} rather than {scores.rate:.1%}. The ranking stands. To "
            "settle the rate, do a spot check.",
        )


def of_classes(verdict: Verdict, labels: Tensor, names: Sequence[str] | None) -> Iterator[Note]:
    scores, actions, size = verdict.scores, verdict.actions, len(verdict.actions.unidentified)
    ignored = torch.zeros(size, dtype=torch.bool).index_fill(0, scores.never_predicted, True)
    mostly_flagged = actions.unidentified & ~ignored
    for code, chosen, text in (
        ("class_never_predicted", ignored, "The model never predicts {}"),
        ("class_mostly_flagged", mostly_flagged, "The model disputes most rows of {}"),
    ):
        if chosen.any():
            changed = int(class_sizes(labels[actions.relabel], size)[chosen].sum())
            yield (
                code,
                f"{text.format(_listed(chosen, names))}, and {changed or 'none'} of those rows "
                f"{'are' if changed > 1 else 'is'} relabelled. Such a class may be rare, hard, the "
                "same as another, or swapped with one. Look at its rows before changing any.",
            )


def _listed(chosen: Tensor, names: Sequence[str] | None) -> str:
    indices = chosen.nonzero()[:, 0].tolist()
    shown = ", ".join(
        repr(names[i]) if names and i < len(names) else str(i) for i in indices[:_NAMES_SHOWN]
    )
    more = len(indices) - _NAMES_SHOWN
    return f"class{'es' * (len(indices) > 1)} {shown}" + (f" and {more} more" if more > 0 else "")
