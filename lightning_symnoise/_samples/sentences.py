"""A sample's words, each at the position whose tag it has."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from torch import Tensor

from lightning_symnoise._samples.thumbnails import Sentence, Word

_WORD_FIELDS = ("tokens", "words", "text", "sentence", "texts", "sentences")
_TAG_FIELD = re.compile("tag|label|target|^(id|y|u?pos|ner|chunks?|lemmas?)$", re.IGNORECASE)
_SPECIAL = re.compile(r"\[(CLS|SEP|PAD)\]|</?s>|<(pad|bos|eos)>")
_WORD_STARTS = ("▁", "Ġ")
_LONGEST_WORD = 200


def find_tokenizer(*owners: Any) -> Any:
    """Hugging Face's, from the attributes of ``owners`` or what a function refers to."""
    for _ in range(4):
        for one in owners:
            if hasattr(type(one), "convert_ids_to_tokens"):
                return one
        owners = tuple({id(one): one for owner in owners for one in _held(owner)}.values())
    return None


def _held(owner: Any) -> list[Any]:
    if isinstance(owner, partial):
        return [owner.func, *owner.args, *owner.keywords.values()]
    if isinstance(owner, MethodType):
        return [owner.__self__]
    if isinstance(owner, FunctionType):
        cells = [cell.cell_contents for cell in owner.__closure__ or ()]
        return [*cells, *map(owner.__globals__.get, owner.__code__.co_names)]
    attributes = getattr(owner, "__dict__", {})
    return [
        one
        for name, one in attributes.items()
        if "token" in name.lower() or name in ("tok", "dataset", "processor", "transform")
    ]


def sentence(item: Any, parts: Sequence[int], tokenizer: Any = None) -> Sentence | None:
    """``parts`` are the positions that have a tag. Words are never placed by a guess."""
    if item is None or isinstance(item, Sentence):
        return item
    text, ids = _text_and_ids(item)
    words = text.split() if isinstance(text, str) else list(map(str, text))
    last = max(parts, default=-1)
    ids = ids if len(ids) > last else []
    if words and len(words) == len(parts):
        return _whole([(part, word, False) for part, word in zip(parts, words, strict=True)])
    if ids and tokenizer is not None:
        return _of_pieces(tokenizer.convert_ids_to_tokens(ids), parts, tokenizer)
    marked = any(_SPECIAL.fullmatch(one) or one.startswith(("##", *_WORD_STARTS)) for one in words)
    unbroken = last == len(parts) - 1 and not isinstance(text, str)
    if len(words) > last and (marked or unbroken or len(words) == len(ids)):
        return _of_pieces(words, parts, None)
    numbers = tuple((part, f"#{ids[part]}", False) for part in parts) if ids else ()
    return Sentence(" ".join(words), numbers, placed=False)


def _text_and_ids(item: Any) -> tuple[Sequence[str], list[int]]:
    fields = list(_fields(item))
    texts = [(name, one) for name, one in fields if _is_text(one) and not _TAG_FIELD.search(name)]
    texts.sort(key=lambda pair: (pair[0].lower() not in _WORD_FIELDS, isinstance(pair[1], str)))
    numbers = [(name, one) for name, one in fields if _is_ids(one) and not _TAG_FIELD.search(name)]
    numbers.sort(key=lambda pair: pair[0] != "input_ids")
    return texts[0][1] if texts else [], [int(one) for one in numbers[0][1]] if numbers else []


def _fields(item: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Of a pair, the second is the tags."""
    item = item._asdict() if hasattr(item, "_asdict") else item
    if isinstance(item, Mapping):
        for key, value in item.items():
            yield from _fields(value, str(key))
    elif isinstance(item, tuple) and not _is_text(item) and not _is_ids(item):
        for place, value in enumerate(item):
            yield from _fields(value, "tags" if (place, len(item)) == (1, 2) else name)
    else:
        yield name, item


def _is_text(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return isinstance(value, str) or (listed and all(isinstance(one, str) for one in value))


def _is_ids(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim == 1 and "int" in str(value.dtype)
    return isinstance(value, list | tuple) and all(type(one) is int for one in value)


def _of_pieces(pieces: Sequence[str], parts: Sequence[int], tokenizer: Any) -> Sentence:
    """A piece without a tag joins the word that it continues."""
    tagged = set(parts)
    special = set(getattr(tokenizer, "all_special_tokens", ()))
    special.discard(getattr(tokenizer, "unk_token", None))
    starts_marked = any(piece.startswith(_WORD_STARTS) for piece in pieces)
    groups: list[tuple[int, list[str], bool]] = []
    for place, piece in enumerate(pieces):
        if place not in tagged and (piece in special or _SPECIAL.fullmatch(piece)):
            continue
        continues = not piece.startswith(_WORD_STARTS) if starts_marked else piece.startswith("##")
        if continues and groups and place not in tagged:
            groups[-1][1].append(piece)
        else:
            groups.append((place if place in tagged else -1, [piece], continues and bool(groups)))

    def text(group: list[str]) -> str:
        if starts_marked and tokenizer is not None:  # it may spell bytes with other letters
            return tokenizer.convert_tokens_to_string(group).strip() or group[0]
        return "".join(re.sub("^(##|[▁Ġ])(?=.)", "", piece) for piece in group)

    return _whole([(part, text(group), joined) for part, group, joined in groups])


def _whole(words: list[Word]) -> Sentence:
    clipped = tuple((part, word[:_LONGEST_WORD], joined) for part, word, joined in words)
    return Sentence("".join(" " * (not joined) + word for _, word, joined in clipped)[1:], clipped)
