"""What a run's reports on tokens and pixels show of a row."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from lightning_symnoise._capture import MaskPredictor, Segmented, from_bytes
from lightning_symnoise._report import BaseReport, clip, judged
from lightning_symnoise._samples import Masks, Thumbnail, masks, viewable

_TRUSTED_ROWS = 8
_MISFIT = (
    "The predicted masks may mislead: forward misses even those that the run agreed with. "
    "Does the step prepare the images or the masks itself?"
)


def predicted_masks(
    report: BaseReport, predict: MaskPredictor, item: Callable[[int], Any], ignore_index: int
) -> Callable[[int], Masks]:
    """From a position to its masks. ``item`` loads a row as the loader does."""

    @cache
    def trusted() -> list[int]:
        rows = judged(report).nonzero()[:, 0]
        return rows[report.score[rows].argsort()[:_TRUSTED_ROWS]].tolist()

    @cache
    def marks_void() -> bool:
        """Whether 255 does. One image cannot tell, as it may have no object."""
        targets = (predict(item(row)).target for row in trusted())
        return ignore_index == 255 or any(
            (from_bytes(one) == one)[one == 1].any() for one in targets
        )

    def given(found: Segmented) -> Tensor:
        binary = predict.task.width == 2 or found.target.ndim == 3
        in_bytes = binary and (found.target == 255).any() and not marks_void()
        return from_bytes(found.target) if in_bytes else found.target

    def of(row: int) -> Masks:
        found = predict(item(row))
        image, failure = viewable(found.image), clip(found.failure, 200)
        return replace(
            masks(found.output, given(found), predict.task.width, ignore_index),
            image=image if isinstance(image, Thumbnail) else None,
            note=failure and f"No predicted mask: the module could not be run ({failure}).",
        )

    @cache
    def fits() -> bool:
        """Whether it does better than one class everywhere, on the least suspect rows."""
        found = map(of, trusted())
        pairs = [(one.given, one.differs) for one in found if one.differs is not None]
        cells = np.concatenate([np.empty(0), *(one.ravel() for one, _ in pairs)])
        commonest = np.unique(cells, return_counts=True)[1].max(initial=0)
        return bool(sum(one.sum() for _, one in pairs) <= (len(cells) - commonest) / 2)

    def fetch(row: int) -> Masks:
        found = of(row)
        return found if found.note or fits() else replace(found, note=_MISFIT)

    return fetch
