"""Describes the public API. To record a release: python -m tests.public_api > FILE."""

import inspect
import json
from enum import Enum
from importlib import import_module

MODULES = ["", ".data", ".detectors", ".functional", ".metrics", ".models", ".report"]


def parameters(function):
    """Each parameter's name, kind and default. Defaults that are objects go by their kind."""

    def default(value):
        plain = isinstance(value, bool | int | float | str | tuple | None)
        return (
            "required" if value is inspect.Parameter.empty else repr(value) if plain else "object"
        )

    found = inspect.signature(function).parameters.values()
    return [f"{p.name} {p.kind.name} {default(p.default)}" for p in found if p.name[0] != "_"]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("lightning_symnoise")


def describe():
    """Each public function's or method's parameters by its path, and None for an attribute."""
    found = {}
    for module in (import_module(f"lightning_symnoise{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                found[path] = parameters(value)
                continue
            own = is_ours(value.__init__) and not issubclass(value, Enum)
            found[path] = parameters(value.__init__)[1:] if own else None
            for base in filter(is_ours, value.__mro__):
                for member in (one for one in vars(base) if one[0] != "_"):
                    method = getattr(value, member)
                    routine = inspect.isfunction(method) or inspect.ismethod(method)
                    found[f"{path}.{member}"] = parameters(method) if routine else None
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(path)}: {json.dumps(one)}" for path, one in sorted(describe().items()))
    print("{\n" + ",\n".join(lines) + "\n}")
