"""The digests of a dataset's rows, as they are before any transform where that can be had."""

from functools import partial

import numpy as np

from lightning_symnoise._datasets import Content, Digests, digests
from lightning_symnoise._samples.inspector import DatasetInspector


def dataset_content(
    inspector: DatasetInspector, places: np.ndarray, rows: np.ndarray, load: bool = True
) -> Content | None:
    """None for a dataset whose inputs are random, or can't be read.

    Args:
        places: Each row's position in the dataset.
        rows: The reference rows.
        load: Whether the dataset's own ``__getitem__`` may run, if nothing else holds its inputs.
    """
    return Content.of(partial(_read, inspector, places, load), len(places), rows)


def _read(inspector: DatasetInspector, places: np.ndarray, load: bool, rows: np.ndarray) -> Digests:
    try:
        return digests(inspector.inputs(places[rows], load))
    except Exception:  # such as a file that has gone; the ids and labels remain
        return Digests(np.zeros(len(rows), np.int64), {})
