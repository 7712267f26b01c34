"""The names under which classes appear in our files. They never mention a private module."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from .. import nn, optim
from .._names import is_built_in
from .bigdl import layers as bigdl_layers
from .torch7 import layers as torch7_layers

# A user's class is saved if it derives from one of these, which record their constructor's arguments.
SAVABLE = (nn.Module, nn.Criterion, optim.Optimizer)


@functools.cache
def built_in_classes() -> dict[str, type]:
    packages = {"nn": nn, "optim": optim, "torch7": torch7_layers, "bigdl": bigdl_layers}
    members = {
        f"{prefix}.{name}": getattr(package, name) for prefix, package in packages.items() for name in package.__all__
    }
    return {name: member for name, member in members.items() if _is_savable(member)}


def _is_savable(member: Any) -> bool:
    """Schedules are dataclasses, whose fields are their arguments."""
    return inspect.isclass(member) and (issubclass(member, SAVABLE) or dataclasses.is_dataclass(member))


def name_of(cls: type) -> str:
    """``nn.Linear`` for one of ours, and the bare name for a user's."""
    if not is_built_in(cls):
        return cls.__name__
    names = [name for name, known in built_in_classes().items() if known is cls]
    if not names:
        raise TypeError(f"{cls.__name__} is not a public class")
    return next((name for name in names if name.endswith(f".{cls.__name__}")), names[0])


def by_name(classes: Mapping[str, Any] | Iterable[type] | None) -> dict[str, Any]:
    """What `load` takes as `classes`, as a dict."""
    if isinstance(classes, type):
        return {classes.__name__: classes}
    named = dict(classes) if isinstance(classes, Mapping) else {getattr(c, "__name__", ""): c for c in classes or ()}
    for value in named.values():
        if not callable(value):
            raise TypeError(f"expected classes to hold classes or functions, got {value!r:.60}")
    return named
