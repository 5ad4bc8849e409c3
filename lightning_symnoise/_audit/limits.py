"""What an audit refuses at once, before it would run for hours or out of memory."""

from torch import Tensor

from lightning_symnoise._datasets import MOST_TARGETS

MOST_CLASSES = 25_000  # ImageNet-21k has 21,843


def check_classes(labels: Tensor) -> None:
    sizes = labels[labels >= 0].unique(return_counts=True)[1]
    if len(sizes) < 2:
        raise ValueError(f"An audit needs two classes or more, but the labels have {len(sizes)}.")
    if 2 * (once := int((sizes == 1).sum())) > sizes.sum():
        raise ValueError(
            f"{once:,} of the {int(sizes.sum()):,} labels occur only once, so they look like ids "
            'or measurements rather than classes. For measurements, pass task="regression".'
        )
    if len(sizes) > MOST_CLASSES:
        raise ValueError(
            f"The labels have {len(sizes):,} classes, and an audit takes {MOST_CLASSES:,} at most. "
            "Audit the rows of some classes at a time, or train with a CRTCallback."
        )


def check_cells(rows: int, columns: int) -> None:
    if rows * columns > MOST_TARGETS:
        raise ValueError(
            f"There are {rows:,} rows of {columns:,} tags or outputs, and an audit takes "
            f"{MOST_TARGETS:,} in all. Audit some at a time, or train with a CRTCallback."
        )
