"""The text of each row, where the samples are text."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from lightning_symnoise._maths import sample_of
from lightning_symnoise._report import BaseReport
from lightning_symnoise._samples.thumbnails import Fields, Text, viewable

_ROWS_TRIED = 32
_FEWEST_WORDS = 4  # that tell a text from a category or an id


@dataclass(frozen=True)
class _WholeFields(Fields):
    strings: dict[Any, str] = field(default_factory=dict)


def kept(item: Any) -> Any:
    """All that `viewable` and `texts_of` need of a sample, without its arrays."""
    shown = viewable(item)
    if isinstance(shown, Fields) and _has_words(shown):
        return _WholeFields(shown.values, None, shown.text, _strings(item))
    return _strings(item).get("text", shown) if isinstance(shown, Text) else shown


def _has_words(shown: Any) -> bool:
    """With an image, a sample's words are only a caption."""
    return isinstance(shown, Text) or (isinstance(shown, Fields) and shown.thumbnail is None)


def texts_of(report: BaseReport) -> Callable[[Iterable[int]], list[str]] | None:
    """From positions to their whole texts. A row's several fields of text are joined by lines."""
    if (fetch := report._samples) is None or not (names := _text_fields(fetch, len(report))):
        return None

    def read(rows: Iterable[int]) -> list[str]:
        texts, failures = [], []
        for row in rows:
            try:
                cells = _strings(fetch(row))
            except Exception as error:
                cells = {}
                failures.append(f"row {row}: {type(error).__name__}: {error}")
            texts.append("\n".join(cells[name] for name in names if name in cells))
        if failures:
            warnings.warn(
                f"{len(failures):,} of the texts could not be loaded, and are left empty. The "
                f"first is {failures[0]}",
                stacklevel=2,
            )
        return texts

    return read


def _text_fields(fetch: Callable[[int], Any], size: int) -> list[Any]:
    names: dict[Any, None] = {}
    for row in torch.arange(size)[sample_of(size, _ROWS_TRIED)].tolist():
        with suppress(Exception):  # reading the texts, or the page, says so
            if (item := fetch(row)) is None:
                continue
            if not _has_words(viewable(item)):
                break
            for name, cell in _strings(item).items():
                if name == "text" or len(cell.split()) >= _FEWEST_WORDS:
                    names[name] = None
    return list(names)


def _strings(item: Any) -> dict[Any, str]:
    if isinstance(item, _WholeFields):
        return item.strings
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping) or hasattr(item, "iloc"):
        return {name: cell for name, cell in item.items() if isinstance(cell, str)}
    if isinstance(item, list) and all(isinstance(one, str) for one in item):
        item = " ".join(item)
    if isinstance(item, tuple | list) and item:
        return _strings(item[0])  # an input, and then its label
    return {"text": item} if isinstance(item, str) else {}
