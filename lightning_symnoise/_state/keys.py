"""The keys under which a class is stored. They never change, whatever its attributes are called."""

from collections.abc import Mapping
from typing import Any


class Keys:
    """``same`` lists the attributes that go by their own name; the others are ``name="key"``."""

    def __init__(self, same: str, **renamed: str) -> None:
        self._keys = {name: name for name in same.split()} | renamed

    def dump(self, value: object) -> dict[str, Any]:
        return {key: getattr(value, name) for name, key in self._keys.items()}

    def load(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Arguments for the class. A key that an earlier version lacks is left to its default."""
        return {name: state[key] for name, key in self._keys.items() if key in state}
