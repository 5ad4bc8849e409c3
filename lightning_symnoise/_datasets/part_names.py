"""The names of tags, of the classes of tokens and pixels, and of a regression's outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lightning_symnoise._datasets.batches import is_label_name

_ATTRIBUTES = "classes", "class_names", "CLASSES", "label_names", "target_names", "id2label"


def part_names(dataset: Any, module: Any, width: int) -> list[str] | None:
    """The first list of exactly ``width`` names, from the dataset or else a model's ``config``."""
    for found in _candidates(dataset, module, width):
        if isinstance(found, Mapping):
            found = [found.get(k, found.get(str(k))) for k in range(len(found))]
        names = found.tolist() if hasattr(found, "tolist") else found
        if not isinstance(names, list | tuple) or len(names) != width:
            continue
        # Hugging Face fills a config that was given no names with LABEL_0 and so on.
        if all(isinstance(name, str) for name in names) and names[0] != "LABEL_0":
            return list(map(str, names))
    return None


def _candidates(dataset: Any, module: Any, width: int) -> Iterator[Any]:
    yield from (getattr(dataset, name, None) for name in _ATTRIBUTES)
    features = getattr(dataset, "features", None)
    columns = features.items() if isinstance(features, Mapping) else ()
    named = {key: names for key, one in columns if len(names := _names(one)) == width}
    yield from (names for key, names in named.items() if is_label_name(key))
    for part in module.modules():
        yield getattr(getattr(part, "config", None), "id2label", None)
    if len(set(named.values())) == 1:  # such as "ner_tags", from which "labels" was made
        yield from named.values()


def _names(feature: Any) -> tuple[str, ...]:
    """Of a ``ClassLabel``, or a sequence of them."""
    inner = feature[0] if isinstance(feature, list) else getattr(feature, "feature", feature)
    return tuple(getattr(inner, "names", None) or ())
