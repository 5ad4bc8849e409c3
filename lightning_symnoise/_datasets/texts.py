"""Telling free text from categories and from ids."""

from collections import Counter
from collections.abc import Sequence

from lightning_symnoise._datasets.features import MOST_LEVELS


def is_free_text(counts: Counter[str], sample: Sequence[str]) -> bool:
    """Most values occur once, or they are sentences and too many to be categories."""
    once = sum(count == 1 for count in counts.values())
    wordy = sum(len(cell.split()) for cell in sample) >= 4 * len(sample)
    return 2 * once > counts.total() or (wordy and len(counts) > MOST_LEVELS)


def are_codes(sample: Sequence[str]) -> bool:
    """Words have no digits, and scripts without spaces are not ASCII."""
    codes = sum(one.isascii() and " " not in one and not one.isalpha() for one in sample)
    return codes > 0.9 * len(sample)
