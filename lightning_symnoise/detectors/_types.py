"""What a detector is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim import Optimizer


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Some rows, on the training device.

    Attributes:
        inputs: What the networks take.
        labels: ``[B]`` given classes; -100 if unlabelled, which torch's losses ignore.
        index: ``[B]`` positions in the dataset.
        logits: What each of the detector's ``networks`` made of ``inputs``.
        raw: The batch as the loader gave it.
        number: Its place in the epoch.
    """

    inputs: Any
    labels: Tensor
    index: Tensor
    logits: Sequence[Tensor]
    raw: Any = None
    number: int = 0


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A detector's view of the whole dataset at an epoch's end, in evaluation mode.

    Rows are in the dataset's order, on the training device, and the same in every process.

    Attributes:
        labels: ``[N]`` given classes; -100 if unlabelled, or for a row that was never drawn.
        num_classes: K, the number of classes.
        classes: ``[N, M]`` the likeliest classes by `Detector.predict`: all of them up to 10
            classes, and the leading 10 beyond. -1 for a row that was never drawn.
        probabilities: ``[N, M]`` their probabilities, highest first.
        losses: ``[N]`` the cross-entropy of the label by `Detector.predict`; 0 if unlabelled.
        measured: What `Detector.measure` returned, for all rows.
        errors: The detector's training error after each epoch so far.
        max_epochs: The most epochs that it will be given.
        steps: The optimiser's steps in an epoch.
        noise_rate: The ensemble's noise rate, or None while that is being estimated.
        optimizer: The detector's own, for a change of learning rate.
        total: Adds up a tensor over the processes, for what `Detector.loss` gathered in each.
    """

    labels: Tensor
    num_classes: int
    classes: Tensor
    probabilities: Tensor
    losses: Tensor
    measured: Mapping[str, Tensor]
    errors: Sequence[float]
    max_epochs: int
    steps: float
    noise_rate: float | None
    optimizer: Optimizer
    total: Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class Detection:
    """A detector's verdict. Unlabelled rows are set aside afterwards, whatever it says of them.

    Attributes:
        flagged: ``[N]`` whether the label looks wrong.
        score: ``[N]`` from 0 to 1, higher for the more suspect.
        classes: ``[N, M]`` the classes of its prediction about the true class, which is what an
            ensemble averages. By default, the sweep's.
        probabilities: ``[N, M]`` their probabilities.
    """

    flagged: Tensor
    score: Tensor
    classes: Tensor | None = None
    probabilities: Tensor | None = None
