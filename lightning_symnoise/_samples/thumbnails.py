"""What a row holds, in a form that a person can look at."""

import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from lightning_symnoise._report import BaseReport

_SIDE = 224
_SMALLEST_SIDE = 4
_TEXT, _CELL, _PROSE = 1200, 200, 60  # characters; a cell longer than the last is the row's text
_FIELDS, _NUMBERS = 40, 64
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")


@dataclass(frozen=True)
class Thumbnail:
    """A thumbnail, in mode RGB or L."""

    image: Image.Image


@dataclass(frozen=True)
class Text:
    """A text, clipped."""

    text: str


@dataclass(frozen=True)
class Fields:
    """A row's named values as text. Its image and its long text are not among the ``values``."""

    values: dict[str, str]
    thumbnail: Thumbnail | None = None
    text: Text | None = None


Word = tuple[int, str, bool]  # its tag's position or -1, its text, and whether it continues a word


@dataclass(frozen=True)
class Sentence(Text):
    """Unless the text could be ``placed``, the ``words`` are only token ids, if there are any."""

    words: tuple[Word, ...]
    placed: bool = True


@dataclass(frozen=True, eq=False)
class Masks:
    """``[H, W]`` classes, and where they differ.

    Attributes:
        background: The class that gets no colour.
        image: What lies under them.
        sample: What else the user has to show of the row.
    """

    given: np.ndarray
    predicted: np.ndarray | None
    differs: np.ndarray | None
    background: int
    image: Thumbnail | None = None
    sample: "Viewable | None" = None
    note: str = ""


Viewable = Thumbnail | Text | Fields | Masks


def viewable(item: Any) -> Viewable | None:
    """``None`` for what says nothing to the eye, such as an embedding. A broken image raises."""
    import pandas as pd

    if isinstance(item, Viewable):
        return item
    if isinstance(item, Mapping | pd.Series):
        return _as_thumbnail(item) or _fields(item.items())
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return _fields(item._asdict().items())
    if isinstance(item, tuple | list):
        if item and all(isinstance(one, Real) for one in item):
            return viewable(np.asarray(item))
        if isinstance(item, list) and item and all(isinstance(one, str) for one in item):
            return viewable(" ".join(item))
        return viewable(item[0]) if item else None  # an input, and then its label
    if thumbnail := _as_thumbnail(item):
        return thumbnail
    if isinstance(item, str | os.PathLike):
        return Text(_clipped(str(item), _TEXT))
    if isinstance(item, Tensor | np.ndarray | Real):
        array = _array(item).squeeze()
        if array.ndim <= 1 and 0 < array.size <= _NUMBERS:
            return _fields(enumerate(array.reshape(-1)))
    return None


def lookup(report: BaseReport, samples: Any = None) -> Callable[[int], Any] | None:
    """From a position in the report to what that row holds; by default, the report's own way."""
    import pandas as pd

    if samples is None:
        return report._samples
    indexed = hasattr(samples, "__len__") and hasattr(samples, "__getitem__")
    if callable(samples) and not indexed:
        return samples
    if not indexed or isinstance(samples, str | bytes | Mapping):
        raise TypeError(
            "samples must be a function of a row's position in the report, or a list, array, "
            f"DataFrame or Dataset with one entry a row, not a {type(samples).__name__}."
        )
    if len(samples) != len(report):
        raise ValueError(
            f"There are {len(samples):,} samples for a report of {len(report):,} rows. Pass the "
            "rows that were judged, in their order, or a function of a row's position."
        )
    if isinstance(samples, pd.DataFrame):
        # Through a Series, whole numbers would turn into floats beside a column of those.
        return lambda row: samples.iloc[row : row + 1].to_dict("records")[0]
    return (samples.iloc if isinstance(samples, pd.Series) else samples).__getitem__


def lookup_by(report: BaseReport, samples: Any, by: str | None) -> Any:
    """``samples`` for `lookup`, where it may take ids."""
    if by not in (None, "position", "id"):
        raise ValueError(f'samples_by must be "position" or "id", not {by!r}.')
    ids = report.ids
    if by == "id" and samples is not None:
        fetch = getattr(getattr(samples, "loc", samples), "__getitem__", samples)
        return lambda row: fetch(ids[row] if isinstance(ids, list) else int(ids[row]))
    unclear = by is None and callable(samples) and isinstance(ids, Tensor)
    if unclear and ids.tolist() != list(range(len(ids))):  # type: ignore[union-attr]
        warnings.warn(
            "samples is given each row's position, which in this report is not its id. Pass "
            'samples_by="id" if it takes ids, as the callback\'s does, or samples_by="position".',
            stacklevel=3,
        )
    return samples


def viewables(fetch: Callable[[int], Any] | None, rows: Iterable[int]) -> Iterator[Viewable | None]:
    """Each row's sample. One that fails to load is ``None``, and one warning covers them all."""
    failures = []
    for row in rows:
        try:
            shown = None if fetch is None else viewable(fetch(row))
        except Exception as error:
            failures.append(f"row {row}: {type(error).__name__}: {error}")
            shown = None
        yield shown
    if failures:
        warnings.warn(
            f"{len(failures):,} of the samples could not be loaded, and are not shown. The first "
            f"is {failures[0]}",
            stacklevel=2,
        )


def _fields(items: Iterable[tuple[Any, Any]]) -> Fields | None:
    thumbnail, cells, lengths = None, {}, {}
    for name, value in items:
        if thumbnail is None and (thumbnail := _as_thumbnail(value)):
            continue
        cells[str(name)] = _cell(value)
        if isinstance(value, str) and len(value) > _PROSE:
            lengths[str(name)] = len(value)
    longest = max(lengths, key=lambda name: lengths[name], default=None)
    text = None if longest is None else Text(_clipped(cells.pop(longest), _TEXT))
    values = {name: _clipped(cell, _CELL) for name, cell in list(cells.items())[:_FIELDS]}
    if len(cells) > _FIELDS:
        values["…"] = f"{len(cells) - _FIELDS:,} more"
    return Fields(values, thumbnail, text) if values or thumbnail or text else None


def _cell(value: Any) -> str:
    import pandas as pd

    if isinstance(value, Tensor | np.ndarray):
        array = _array(value)
        short = array.squeeze().ndim <= 1 and array.size <= _NUMBERS
        return _cell(array.reshape(-1).tolist()) if short else f"array {list(array.shape)}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value[:_CELL]))
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, Integral):
        # Seven digits hide float32's rounding, but would cut a large number short.
        return format(float(value), ".7g" if abs(float(value)) < 1e6 else ".15g")
    return str(value)


def as_image(item: Any) -> Image.Image | Path | None:
    """An image, or the file that holds one. None for anything else."""
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, Mapping) and item.keys() == {"bytes", "path"}:  # Hugging Face, undecoded
        return Image.open(io.BytesIO(item["bytes"])) if item["bytes"] else Path(item["path"])
    if isinstance(item, str | os.PathLike) and str(item).lower().endswith(IMAGE_SUFFIXES):
        # A string that names no file is a text that happens to end like one.
        return None if isinstance(item, str) and not os.path.isfile(item) else Path(item)
    if isinstance(item, Tensor | np.ndarray) and item.ndim >= 2:
        pixels = _pixels(_array(item))
        return None if pixels is None else Image.fromarray(pixels)
    return None


def _as_thumbnail(item: Any) -> Thumbnail | None:
    if (image := as_image(item)) is None:
        return None
    return _opened(image) if isinstance(image, Path) else _thumbnail(image)


def _opened(file: Any) -> Thumbnail:
    with Image.open(file) as image:
        image.draft(None, (_SIDE, _SIDE))
        return _thumbnail(image)


def _thumbnail(image: Image.Image) -> Thumbnail:
    image = ImageOps.exif_transpose(image)  # a copy, so the user's image keeps its size
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_bytes(np.asarray(image)))
    if image.mode not in ("RGB", "L"):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    image.thumbnail((_SIDE, _SIDE))
    return Thumbnail(image)


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


def _pixels(array: np.ndarray) -> np.ndarray | None:
    """``[H, W]`` or ``[H, W, 3]`` bytes. Of two channels or of many, the mean is shown."""
    array = array.squeeze()
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3):
        return None
    if array.ndim == 3:
        first, last = array.shape[0], array.shape[2]
        if last != 3 and (first == 3 or first <= last):
            array = np.moveaxis(array, 0, 2)
        array = array[..., :3] if array.shape[2] in (3, 4) else array.mean(2)
    return _bytes(array) if min(array.shape[:2]) >= _SMALLEST_SIDE else None


def _bytes(array: np.ndarray) -> np.ndarray:
    """Bytes and values from 0 to 1 keep their brightness. All else is stretched to fit."""
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    finite = array[np.isfinite(array)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    scaled = np.nan_to_num((array.astype(np.float64) - low) / ((high - low) or 1))
    return np.ascontiguousarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
