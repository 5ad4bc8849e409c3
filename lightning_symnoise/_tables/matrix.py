"""The used columns of a table, as the one matrix that `audit` takes."""

import numpy as np
import pandas as pd

from lightning_symnoise._datasets import MOST_LEVELS
from lightning_symnoise._embedding import IMAGE_ENCODERS, TEXT_ENCODERS, Embedding
from lightning_symnoise._tables.roles import Kind, Role

_MOST_COPIES = 32


def build_matrix(
    roles: list[Role],
    model: str | None = None,
    device: str = "auto",
    class_names: list[str] | None = None,
) -> Embedding:
    """Beside images, a ``model`` with a name is theirs, and the first column meets the names."""
    embedded: list[Embedding] = []
    for images in (role.values for role in roles if role.kind is Kind.IMAGES):
        embedded.append(IMAGE_ENCODERS.embed(images, model, device, class_names))
        class_names = None
    if texts := [role.values for role in roles if role.kind is Kind.TEXT]:
        # A title and a body say more together, and take the room of one embedding.
        joined = ["\n".join(filter(None, cells)) for cells in zip(*texts, strict=True)]
        model = model if not embedded or model in ("fast", "best") else None
        embedded.append(TEXT_ENCODERS.embed(joined, model, device, class_names))
    wide = [role.values for role in roles if role.kind is Kind.VECTORS]
    wide += [one.features for one in embedded]
    narrow = [
        _indicators(role.values) if role.kind is Kind.CATEGORIES else _centred(role.values)
        for role in roles
        if role.kind in (Kind.NUMBERS, Kind.DATES, Kind.CATEGORIES)
    ]
    # `audit` gives each column one scale, so copies are the way to give a column more weight.
    # Without them, hundreds of embedded dimensions would drown a few measurements.
    widths = [sum(part.shape[1] for part in parts) for parts in (wide, narrow)]
    copies = int(np.clip(widths[0] // max(2 * widths[1], 1), 1, _MOST_COPIES))
    parts = wide + narrow * copies
    matrix = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=np.float32)
    return Embedding(matrix, embedded[0].described if embedded else None)


def _centred(values: np.ndarray) -> np.ndarray:
    """Large offsets, such as those of time stamps, would not survive float32."""
    return (values - np.nanmedian(values)).astype(np.float32)[:, None]


def _indicators(cells: list[str]) -> np.ndarray:
    codes = pd.factorize(np.array(cells, dtype=object))[0]
    return codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:MOST_LEVELS]
