"""Cells that list several values: ``a|b``, ``a, b``, ``['a', 'b']`` or ``[0 1 0]``."""

import ast
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from lightning_symnoise._datasets import without_zeros
from lightning_symnoise._tables.table import Cell

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BRACKETS = ("[]", "()", "{}")


class Lists:
    """A column's entries by row, and how the file spells them.

    An empty cell lists nothing, but among cells in brackets it is unknown, and None.
    """

    def __init__(self, cells: list[str]) -> None:
        self._cells = cells = [cell.strip() for cell in cells]
        filled = [cell for cell in cells if cell and cell != "set()"]
        self.bracketed = bool(filled) and all(one[0] + one[-1] in _BRACKETS for one in filled)
        self._brackets = filled[0][0] + filled[0][-1] if self.bracketed else ""
        bare = [re.sub(_QUOTED, "x", one[1:-1]) if self.bracketed else one for one in filled]
        # A tag may hold a space or a comma, but hardly a bar or a semicolon.
        marks = (mark for mark in "|;," if any(mark in one for one in bare))
        mark = re.escape(next(marks, " "))
        joints = Counter(found for one in bare for found in re.findall(f" *{mark} *", one.strip()))
        self._joint = joints.most_common(1)[0][0] if joints else ", "
        self._entry = re.compile(rf"{_QUOTED}|" * self.bracketed + rf"[^\s{mark}][^{mark}\n]*")
        distinct = {cell: self._entries(cell) for cell in dict.fromkeys(cells)}
        spelt = dict.fromkeys(one for entries in distinct.values() for one in entries)
        self._names = {one: _name(one, self.bracketed) for one in spelt}
        self._spelling = {name: one for one, name in reversed(self._names.items())}
        named = {cell: [self._names[one] for one in entries] for cell, entries in distinct.items()}
        self.rows = [None if self.bracketed and not cell else named[cell] for cell in cells]

    def with_tags(self, row: int, added: list[str], removed: set[str]) -> Cell:
        old = self._entries(self._cells[row])
        kept = [one for one in old if self._names[one] not in removed]
        entries = [*kept, *(self._spelling[name] for name in added)]
        text = self._text(entries)
        return Cell(text, list(map(_value, entries)) if self.bracketed else text)

    def with_values(self, row: int, cells: dict[int, Cell]) -> Cell:
        old = enumerate(self._entries(self._cells[row]))
        text = self._text([cells[place].text if place in cells else one for place, one in old])
        return Cell(text, cells)

    def _entries(self, cell: str) -> list[str]:
        inner = "" if cell == "set()" else cell[1:-1] if self.bracketed else cell
        return [one.strip() for one in self._entry.findall(inner)]

    def _text(self, entries: list[str]) -> str:
        lone = "," * (self._brackets == "()" and len(entries) == 1)
        return self._brackets[:1] + self._joint.join(entries) + lone + self._brackets[1:]


def _name(entry: str, bracketed: bool) -> str:
    value = _value(entry) if bracketed else entry
    return " ".join(value.split()) if isinstance(value, str) and value != entry else _plain(entry)


def _plain(entry: str) -> str:
    return without_zeros(" ".join(entry.split()))


def _value(entry: str) -> Any:
    with suppress(ValueError, SyntaxError):
        if re.fullmatch(rf"{_QUOTED}|-?\d+(\.0*)?", entry):
            return ast.literal_eval(entry)
    return entry
