"""Samples in the form that their task is reviewed in."""

from collections.abc import Callable
from typing import Any

from lightning_symnoise._report import BaseReport
from lightning_symnoise._samples.masks import beside
from lightning_symnoise._samples.sentences import sentence
from lightning_symnoise._samples.thumbnails import Masks, viewable
from lightning_symnoise._tasks import Pixels, Tokens

Fetch = Callable[[int], Any]


def for_task(report: BaseReport, fetch: Fetch | None, tokenizer: Any = None) -> Fetch | None:
    """Tokens get their positions. Images get the masks that the report's own samples have."""
    parts, own = report._parts, report._samples
    if parts is None or fetch is None or fetch is own:
        return fetch
    if isinstance(parts.task, Tokens):
        return lambda row: sentence(fetch(row), list(parts.given(row)), tokenizer)
    if not isinstance(parts.task, Pixels) or own is None:
        return fetch

    def with_masks(row: int) -> Any:
        found, sample = own(row), viewable(fetch(row))
        return beside(found, sample) if isinstance(found, Masks) else sample

    return with_masks
