"""When a member stops, and what it then hands to the ensemble.

The paper's rule comes first: a training error at or below the noise rate. Two guards end a member
for which that rate is out of reach. Each reads the member's own record and nothing else.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_symnoise._maths import (
    TopK,
    blend,
    class_sizes,
    guessing_error,
    is_ahead,
    most_confident,
)
from lightning_symnoise._state import EnsembleState, Member
from lightning_symnoise.detectors import Detector, Sweep
from lightning_symnoise.ensemble._noise_rate import has_levelled

_CONFIDENT_ODDS = 4  # against the label, for an error to count as confident
_FITTED = 0.1  # the share of confident errors that a member has fitted once it memorises
_FEWEST_EPOCHS, _SLOWEST_START, _SLOWEST_RARE_CLASS = 10, 30, 60
_FEWEST_STEPS = 250  # before these, the error jumps about too much to show a pace


def keep_or_stop(ensemble: EnsembleState, record: Member, detector: Detector, sweep: Sweep) -> None:
    """Note the detector's latest verdict, and stop it at noisy consistency or at a guard."""
    found, labelled = detector.detect(sweep), sweep.labels >= 0
    record.flagged, record.score = (found.flagged & labelled).cpu(), (found.score * labelled).cpu()
    record.classes = (sweep.classes if found.classes is None else found.classes).int().cpu()
    own = found.probabilities
    record.probabilities = (sweep.probabilities if own is None else own).float().cpu()
    memorising = _is_memorising(record, sweep)
    if not memorising:
        _average(record, TopK(record.classes, record.probabilities))

    guarded = ensemble.stopping == "auto"
    if ensemble.noise_rate is not None and (not guarded or detector.may_stop()):
        if record.errors[-1] <= ensemble.noise_rate:
            record.stopped = "consistent"
        elif guarded and memorising:
            record.stopped = "memorising"
        elif guarded and _has_settled(
            record.errors, ensemble.noise_rate, sweep.labels, sweep.steps
        ):
            record.stopped = "settled"
    if ensemble.epochs >= ensemble.max_member_epochs and record.stopped is None:
        record.stopped = "capped"
    if record.stopped is not None:
        record.memory = {}


def _average(record: Member, latest: TopK) -> None:
    """Epoch t weighs t. Members share the order of the data, and so its last batches' jolt."""
    before = record.averaged()
    if before is not None and before.classes.shape == latest.classes.shape:
        classes, chances = blend(before, latest, 2 / (len(record.errors) + 1))
        new = before.classes[:, :1] < 0  # a sampler drew these for the first time
        latest = TopK(classes, torch.where(new, latest.probabilities, chances))
    record.mean_classes, record.mean_probabilities = latest


def _is_memorising(record: Member, sweep: Sweep) -> bool:
    """Whether it now agrees with labels that it had confidently contradicted."""
    memory, labels = record.memory, sweep.labels.cpu()
    if memory.get("memorising"):
        return True
    now, nothing = _confident_errors(sweep).cpu(), torch.zeros_like(labels, dtype=torch.bool)
    # While a member still learns fast, an error counts only if it lasts for two epochs.
    level = memory.get("level", False) or has_levelled(record.errors, labels)
    plain = memory.get("plain", nothing) | (now if level else now & memory.get("last", nothing))
    count, fitted = int(plain.sum()), int((plain & (sweep.classes[:, 0].cpu() == labels)).sum())
    # Clean labels leave a few confident errors too, and fitting those is learning.
    memorising = count > 10 + 0.004 * int((labels >= 0).sum()) and fitted >= max(2, _FITTED * count)
    memory.update(last=now, plain=plain, level=level, memorising=memorising)
    return memorising


def _confident_errors(sweep: Sweep) -> Tensor:
    """``[N]`` the labels at long odds, in the more confident half of each predicted class."""
    rows = (sweep.labels >= 0).nonzero()[:, 0]
    labels, predicted, top = (
        sweep.labels[rows],
        sweep.classes[rows, 0],
        sweep.probabilities[rows, 0],
    )
    right = predicted == labels
    # A rare class may be learnt late, and until then all of its rows look like errors.
    recall = class_sizes(labels[right], sweep.num_classes) / class_sizes(labels, sweep.num_classes)
    learnt = recall[labels] > 0.3 * right.float().mean()
    unlikely = top > _CONFIDENT_ODDS * (-sweep.losses[rows]).exp()
    plain = torch.zeros_like(sweep.labels, dtype=torch.bool)
    plain[rows] = most_confident(predicted, top, 0.5) & unlikely & learnt
    return plain


def _has_settled(errors: Sequence[float], rate: float, labels: Tensor, steps: float) -> bool:
    """Whether, at its recent pace, twice as many epochs again would not bring it to the rate."""
    epochs, best = len(errors), min(errors)
    if epochs < _FEWEST_EPOCHS:
        return False
    if epochs < _SLOWEST_START and (epochs * steps < _FEWEST_STEPS or not is_ahead(best, labels)):
        return False
    # Rare classes give few gradients, so their share of the error falls slowly and by fits.
    if epochs < _SLOWEST_RARE_CLASS and guessing_error(labels) < min(0.25, 2 * best):
        return False
    recent = epochs // 3
    pace = (min(errors[:-recent]) - best) / recent
    return 2 * epochs * pace < min(errors[-recent:]) - rate
