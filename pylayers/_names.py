"""The names that classes go by in pickles.

A pickle names each class by its `__module__`. Public classes give the public module, so that their source can move
without breaking what users have pickled. Pickles of the first release name private modules: see `_former_names.py`.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

#: The private module that holds the source of each published class or function.
defined_in: dict[Any, str] = {}


def public(module: str) -> Callable[[T], T]:
    """A decorator for a class or function that users import from `module`."""

    def rename(value: Any) -> Any:
        defined_in.setdefault(value, value.__module__)
        value.__module__ = module
        return value

    return rename


def publish(module: str) -> list[str]:
    """Make everything in `module` without a leading underscore public, and return those names for its `__all__`."""
    members = vars(sys.modules[module])
    for name, value in [(name, value) for name, value in members.items() if not name.startswith("_")]:
        if callable(value):
            public(module)(value)
        elif value.__name__ != f"{module}.{name}":  # a file of a private package, which `import *` brought along
            del members[name]
    return sorted(name for name in members if not name.startswith("_"))


def is_built_in(cls: type) -> bool:
    """Whether pylayers defines this very class. A user's subclass of a built-in one is not built in."""
    return cls.__module__.partition(".")[0] == "pylayers"
