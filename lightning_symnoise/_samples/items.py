"""The part of a dataset's item that a person wants to see."""

import os
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from lightning_symnoise._datasets import LABEL_NAMES, is_graph

_PLUMBING = {"attention_mask", "token_type_ids", "special_tokens_mask", "offset_mapping"}
_MOST_TOKENS = 256
_MOST_CODES = 64  # a row of whole numbers up to this long may be a table's, and is shown as one


def content(item: Any, tokenizer: Any = None) -> Any:
    """An item without its label, and without what was derived from a text or image in it."""
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        item = item._asdict()
    item = item.to_dict() if is_graph(item) else item
    if isinstance(item, Mapping):
        return _of_mapping(item, tokenizer)
    if isinstance(item, tuple | list) and not _is_one_value(item):
        return _of_tuple(item, tokenizer)
    return _words(item, tokenizer) if _is_tokens(item) and len(item) > _MOST_CODES else item


def _of_mapping(item: Mapping[Any, Any], tokenizer: Any) -> Any:
    fields = {name: value for name, value in item.items() if name not in LABEL_NAMES | _PLUMBING}
    if any(isinstance(value, Image.Image) for value in fields.values()):
        fields.pop("pixel_values", None)
    if "input_ids" in fields:
        tokens = fields.pop("input_ids")
        if "text" not in fields and not any(map(_is_prose, fields.values())):
            fields["tokens"] = _words(tokens, tokenizer)
    if len(fields) != 1:
        return fields
    (value,) = fields.values()
    return value if isinstance(value, list) else content(value, tokenizer)


def _of_tuple(item: Any, tokenizer: Any) -> Any:
    first, *rest = (part for part in item if not _is_number(part))
    if _is_tokens(first) and (text := next(filter(_is_prose, rest), None)):
        return text
    shown = content(first, tokenizer)
    paths = [part for part in rest if isinstance(part, str | os.PathLike) and "." in str(part)]
    if paths and getattr(shown, "ndim", 2) >= 2 and not isinstance(shown, Mapping | str):
        return {"image": shown, "path": str(paths[0])}
    return shown


def _is_one_value(parts: Any) -> bool:
    """A vector, or a text as a list of words."""
    words = isinstance(parts, list) and all(isinstance(part, str) for part in parts)
    return words or all(map(_is_number, parts))


def _is_number(part: Any) -> bool:
    return isinstance(part, Number) or getattr(part, "ndim", None) == 0


def _is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split(maxsplit=1)) > 1


def _is_tokens(value: Any) -> bool:
    if not isinstance(value, Tensor | np.ndarray) or value.ndim != 1:
        return False
    return str(value.dtype).endswith(("int32", "int64"))


def _words(tokens: Any, tokenizer: Any) -> str:
    numbers = np.asarray(tokens).ravel()[:_MOST_TOKENS].tolist()
    if hasattr(tokenizer, "batch_decode"):  # Hugging Face's
        return tokenizer.decode(numbers, skip_special_tokens=True)
    return " ".join(map(str, numbers))
