"""The view of one saved object from which a recipe makes a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from ... import nn
from ...nn import Module
from ...nn._core.arguments import number
from ...nn._core.parameters import identity
from ..building import Builder
from ..saved import Saved
from .parser import Instance, Overrun, Table

T = TypeVar("T")

# Classes that compute the same as one of nn.
ALIASES = {
    "inn.SpatialCrossResponseNormalization": "nn.SpatialCrossMapLRN",
    "inn.SpatialSameResponseNormalization": "nn.Sequential",
    "nn.LinearNoBias": "nn.Linear",
    "nn.Maxout": "nn.Sequential",
    "nn.TemporalConvolutionFB": "nn.TemporalConvolution",
}
# Fields that methods change after construction, and that our classes keep under the same name.
_SETTINGS = ("ceil_mode", "count_include_pad", "divide", "numInputDims", "sizeAverage")


class Converter(Protocol):
    """What the fields need of the conversion of their file."""

    builder: Builder
    warnings: list[str]
    derived: dict[Any, Any]

    def object(self, instance: Instance) -> Any: ...


class Fields(Saved):
    """Fields are converted on demand, so that buffers and other leftovers cost nothing."""

    def __init__(self, instance: Instance, conversion: Converter) -> None:
        self.name, self.builder, self._conversion = instance.name, conversion.builder, conversion
        #: The fields as they were parsed. A recipe may change them, to bring an old layout up to date.
        self.raw = dict(instance.table.entries)

    def of(self, instance: Instance) -> Fields:
        """The fields of another object, which is not converted."""
        return Fields(instance, self._conversion)

    def children(self) -> list[Instance]:
        """The objects in `modules`, not yet converted."""
        children = self.raw.get("modules", Table()).sequence()
        self.builder.count(len(children))
        return children

    def namesake(self) -> Any:
        """Our class of the same name."""
        return getattr(nn, ALIASES.get(self.name, self.name).partition(".")[2])

    def convert(self, instance: Instance) -> Any:
        return self._conversion.object(instance)

    def warn(self, message: str) -> None:
        """Tell the user, once the file has loaded, of something that makes the model differ from Torch7's."""
        self._conversion.warnings.append(message)

    def derive(self, function: Callable[..., T], *args: Any) -> T:
        """`function` of some saved arrays. It is computed once, so that layers that shared weights still share them."""
        key = (function, *((identity(x), x.shape, x.strides) if isinstance(x, np.ndarray) else x for x in args))
        if key not in self._conversion.derived:
            self.builder.spend(*(x for x in args if isinstance(x, np.ndarray)))
            self._conversion.derived[key] = function(*args)
        return self._conversion.derived[key]

    def get(self, name: str, default: Any = None) -> Any:
        """A field. ``"weight:1"`` is the size of that array's axis 1."""
        name, _, axis = name.partition(":")
        value = self._usable(self.raw.get(name))
        if value is None:
            return default
        return value.shape[int(axis)] if axis else value

    def _usable(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, Overrun):
            value.refuse()
        if isinstance(value, np.ndarray):
            return self.builder.admit(value) if value.size else None
        if isinstance(value, Table):
            if depth == 2:  # no layer's field is deeper than a list of pairs
                raise ValueError("a field holds tables where numbers belong")
            self.builder.count(len(value.entries))
            return [self._usable(item, depth + 1) for item in value.sequence()]
        return self.convert(value) if isinstance(value, Instance) else value

    def defaults(self, **values: Any) -> Fields:
        """Give absent fields the values that Torch7 assumes for them."""
        self.raw = values | self.raw
        return self

    def fill(self, made: Any) -> None:
        for name in _SETTINGS:
            if hasattr(made, name) and isinstance(self.raw.get(name), int):
                setattr(made, name, self.raw[name])
        if hasattr(made, "weightDecay"):
            made.weightDecay = number("weightDecay", self.get("weightDecay", 0))
        if isinstance(made, Module):
            for name in (*made.parameterNames, *made.bufferNames):
                if getattr(made, name) is not None:
                    self.give(made, name, self.get(name) if name == "bias" else self[name])
