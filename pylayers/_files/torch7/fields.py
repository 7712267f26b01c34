"""The view of one saved object from which a recipe makes a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...nn import Module
from ...nn._core.arguments import number
from ..building import Builder
from ..saved import Saved
from .parser import Instance, Table

# Fields that methods change after construction, and that our classes keep under the same name.
_SETTINGS = ("ceil_mode", "count_include_pad", "divide", "numInputDims", "sizeAverage")


class Fields(Saved):
    """Fields are converted on demand, so that buffers and other leftovers cost nothing."""

    def __init__(self, instance: Instance, builder: Builder, convert: Callable[[Instance], Any]) -> None:
        self.name, self.builder, self.convert = instance.name, builder, convert
        self.raw = dict(instance.table.entries)

    def of(self, instance: Instance) -> Fields:
        return Fields(instance, self.builder, self.convert)

    def get(self, name: str, default: Any = None) -> Any:
        """A field. ``"weight:1"`` is the size of that array's axis 1."""
        name, _, axis = name.partition(":")
        value = self._usable(self.raw.get(name))
        if value is None:
            return default
        return value.shape[int(axis)] if axis else value

    def _usable(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, np.ndarray):
            return self.builder.admit(value) if value.size else None
        if isinstance(value, Table):
            if depth == 2:  # a list of pairs is the most that any layer has
                raise ValueError("a field holds tables where numbers belong")
            self.builder.count(len(value.entries))
            return [self._usable(item, depth + 1) for item in value.sequence()]
        return self.convert(value) if isinstance(value, Instance) else value

    def defaults(self, **values: Any) -> Fields:
        """What Torch7 takes absent fields to be."""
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
