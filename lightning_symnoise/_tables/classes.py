"""A table's labels, which stay text."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from lightning_symnoise._datasets import without_zeros
from lightning_symnoise._tables.table import folded, listing

_NUMBER = re.compile(r"[+-]?(\d+|\d*[.,]\d+)")
_LIST = re.compile(r"\[.*,.*\]|\[\S+( \S+)+\]|\(['\"\d].*,.*['\"\d]\)|\{.*,.*\}")
_AS_CLASSES = "If each of these values is a class of its own, pass --as-classes."


def classes_of(cells: list[str], unlabelled: Collection[str] = ()) -> list[str]:
    """Each cell's class, or "". Spaces never tell classes apart, but letter case can."""
    names = {cell: " ".join(cell.split()) for cell in set(cells)}
    spelt = set(names.values())
    # Beside 1.1, though, 1 and 1.0 may be a chapter and its first section.
    if not any(map(_is_fraction, spelt)):
        shortest = {without_zeros(name): name for name in sorted(spelt, key=len, reverse=True)}
        names = {cell: shortest[without_zeros(name)] for cell, name in names.items()}
    empty = {without_zeros(one.strip()) for one in unlabelled}
    names = {cell: "" if without_zeros(name) in empty else name for cell, name in names.items()}
    return [names[cell] for cell in cells]


def donors(cells: list[str]) -> dict[str, int]:
    """For each class, a row that has its commonest spelling."""
    rows, classes = {cell: row for row, cell in enumerate(cells)}, classes_of(cells)
    return {classes[rows[cell]]: rows[cell] for cell, _ in reversed(Counter(cells).most_common())}


def check_classes(column: str, labels: list[str], as_classes: bool) -> None:
    """`audit` checks some of this too, but only after the embedding has taken its time."""
    sizes = Counter(filter(None, labels))
    if len(sizes) < 2:
        raise ValueError(f"An audit needs two classes or more, but {column!r} has {len(sizes)}.")
    if 2 * sum(size == 1 for size in sizes.values()) > sizes.total():
        raise ValueError(
            f"Most values of {column!r} occur only once ({listing(sizes, 3)}), so they look like "
            "ids or measurements rather than classes. For measurements, pass --task regression, "
            "and for lists of tags --task multilabel."
        )
    if as_classes:
        return
    fractions = list(filter(_is_fraction, sizes))
    if fractions and len(sizes) > 2 and sum(not _NUMBER.fullmatch(one) for one in sizes) <= 1:
        raise ValueError(
            f"{column!r} holds numbers such as {listing(fractions, 3)}, which look like ratings or "
            "measurements. As classes, a near miss would count as a wrong label, so pass "
            f"--task regression. {_AS_CLASSES}"
        )
    if lists := _lists(list(sizes)):
        raise ValueError(
            f"{column!r} holds lists of labels, such as {listing(lists, 3)}, which --task "
            f"multilabel reads as tags. {_AS_CLASSES}"
        )


def doubts(cells: list[str], labels: list[str]) -> Iterator[tuple[str, str]]:
    """Codes and messages about labels that may not mean what they say."""
    merged, cased = defaultdict(list), defaultdict(list)
    for (cell, name), _ in Counter(zip(cells, labels, strict=True)).most_common():
        if name:
            merged[name].append(cell)
    for name in merged:
        cased[without_zeros(folded(name).replace(" ", ""))].append(name)
    for sets, difference, reading in (
        (merged, "spaces or a closing .0", "Each set was read as one class."),
        (cased, "spelling", "They were kept apart; if they are one, spell it one way."),
    ):
        if alike := [listing(one) for one in sets.values() if len(one) > 1]:
            shown = "; ".join(alike[:10])
            yield "labels_alike", f"Some labels differ only in {difference}: {shown}. {reading}"
    plain = set(map(without_zeros, merged))
    if "-1" in plain and not plain <= {"-1", "1", "+1"}:
        advice = "If it means no label, pass --unlabelled -1."
        yield "minus_one_is_a_class", f"-1 was read as a class. {advice}"


def _is_fraction(name: str) -> bool:
    return bool(_NUMBER.fullmatch(name)) and not without_zeros(name).lstrip("+-").isdigit()


def _lists(classes: list[str]) -> list[str]:
    """Those in brackets, and those that join other classes' names."""
    if all(one[0] + one[-1] in ("[]", "()", "{}") for one in classes):
        # Intervals, such as [0, 5), close with another bracket.
        return list(filter(_LIST.fullmatch, classes))
    known = set(classes)
    # One name may well consist of two others, as "blue green" does.
    for separator, fewest in ((" *[,;|] *", 1), (" ", 2)):
        split = {one: parts for one in classes if len(parts := re.split(separator, one)) > 1}
        tags = {tag for parts in split.values() for tag in parts}
        # Unlike the parts of a name, such as a town and its country, tags change places.
        moving = {one[0] for one in split.values()} & {one[-1] for one in split.values()}
        if moving and len(tags) <= len(split):
            return list(split)
        if len(joined := [one for one in split if set(split[one]) <= known]) >= fewest:
            return joined
    return []
