"""The arrays of an ``.npz`` file, and their usual names."""

import numpy as np
from numpy.lib.npyio import NpzFile

FEATURE_KEYS = (
    *("x", "x_train", "train_x", "train_images"),
    *("features", "embeddings", "images", "inputs", "data", "arr_0"),
)
CLASS_KEYS = ("classes", "class_names", "target_names")


def read_array(archive: NpzFile, key: str) -> np.ndarray:
    try:
        return archive[key]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise ValueError(
            f"{key!r} holds Python objects, and unpickling them could run code. Save it again "
            "as numpy.asarray(values, dtype=str), or dtype=float for numbers."
        ) from error
