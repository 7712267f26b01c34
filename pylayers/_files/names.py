"""The names under which classes appear in our files. They never mention a private module."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from .._arguments import Recorded
from .._names import is_built_in
from .._runtime.locks import import_before_fork

# The prefix of a name -> the module of its classes, which is imported only for a file that names one of them.
_PACKAGES = {
    "nn": "pylayers.nn",
    "optim": "pylayers.optim",
    "onnx": "pylayers.onnx",
    "torch7": "pylayers.torch7",
    "bigdl": "pylayers.bigdl",
}


@functools.cache
def _classes_in(prefix: str) -> dict[str, type]:
    package = import_before_fork(_PACKAGES[prefix])
    members = {f"{prefix}.{name}": getattr(package, name) for name in package.__all__}
    return {name: member for name, member in members.items() if isinstance(member, type) and _is_savable(member)}


def _is_savable(cls: type) -> bool:
    """Whether objects of `cls` know their constructor's arguments, which for a schedule are its fields."""
    return issubclass(cls, Recorded) or dataclasses.is_dataclass(cls)


def built_in_class(name: str) -> type | None:
    prefix = name.partition(".")[0]
    return _classes_in(prefix).get(name) if prefix in _PACKAGES else None


@functools.cache
def built_in_name(cls: type) -> str | None:
    """The name of a built-in class in a file, such as ``nn.Linear``: never that of an alias."""
    for prefix in _PACKAGES if is_built_in(cls) else ():
        if names := [name for name, known in _classes_in(prefix).items() if known is cls]:
            return next((name for name in names if name.endswith(f".{cls.__name__}")), names[0])
    return None


def by_name(classes: Mapping[str, Any] | Iterable[type] | None) -> dict[str, Any]:
    """What `load` takes as `classes`, as a dict."""
    if isinstance(classes, type):
        return {classes.__name__: classes}
    named = dict(classes) if isinstance(classes, Mapping) else {getattr(c, "__name__", ""): c for c in classes or ()}
    for value in named.values():
        if not callable(value):
            raise TypeError(f"expected classes to hold classes or functions, got {value!r:.60}")
    return named
