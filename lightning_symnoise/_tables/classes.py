"""A table's labels, which stay text."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from lightning_symnoise._tables.table import folded, listing


def class_of(cell: str) -> str:
    """Spaces never tell classes apart, but letter case can: think of handwriting."""
    return " ".join(cell.split())


def donors(cells: list[str]) -> dict[str, int]:
    """For each class, a row that has its commonest spelling."""
    rows = {cell: row for row, cell in enumerate(cells)}
    return {class_of(cell): rows[cell] for cell, _ in reversed(Counter(cells).most_common())}


def doubts(cells: list[str]) -> Iterator[tuple[str, str]]:
    """Codes and messages about labels that may not mean what they say."""
    spellings = [cell for cell, _ in Counter(cells).most_common() if cell.strip()]
    classes = list(dict.fromkeys(map(class_of, spellings)))
    spaced, cased = defaultdict(list), defaultdict(list)
    for cell in spellings:
        spaced[class_of(cell)].append(cell)
    for name in classes:
        cased[folded(name).replace(" ", "")].append(name)
    for sets, difference, reading in (
        (spaced, "spaces", "Each set was read as one class."),
        (
            cased,
            "letter case or spacing",
            "They were kept apart; if they are one, spell it one way.",
        ),
    ):
        if alike := [listing(one) for one in sets.values() if len(one) > 1]:
            shown = "; ".join(alike[:10])
            yield "labels_alike", f"Some labels differ only in {difference}: {shown}. {reading}"
    if "-1" in classes and not set(classes) <= {"-1", "0", "1", "+1"}:
        yield "minus_one_is_a_class", "-1 was read as a class. If it means no label, empty it."
