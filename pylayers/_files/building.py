"""Makes modules from what a file says, within limits that the file's size sets."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from .._runtime.random import generator
from .._types import Array, Shape
from ..nn import Module
from ..nn._layer import restoring
from ..nn._parameters import gradient_name, identity, view_like

T = TypeVar("T")

MAX_DEPTH = 100  # of modules within modules, and of lists and dicts in our own format
MAX_MODULES = 100_000  # in one model, counting a module at each of its places
_SPARE_ELEMENTS = 1 << 18
_SMALLEST_CHARGE = 16  # so that many empty arrays count too


class Builder:
    """Constructs modules without drawing their weights, and gives them the arrays of one file."""

    def __init__(self, file_size: int) -> None:
        # An element takes at least two bytes in a file. A constructor makes a gradient too, and may make copies.
        self.max_elements = 2 * file_size + _SPARE_ELEMENTS
        self._remaining = self.max_elements
        self._gradients: dict[tuple[Any, ...], tuple[Module, Array, Array]] = {}
        self._sharing: weakref.WeakSet[Module] = weakref.WeakSet()
        self._extents: dict[int, tuple[Module, int, int]] = {}

    @contextmanager
    def blank(self) -> Iterator[None]:
        """Within this, built-in layers start as untouched zeros, and `manual_seed`'s sequence does not advance."""
        self._remaining = self.max_elements
        token, source = restoring.set(self.approve), generator().bit_generator
        state = source.state
        try:
            yield
        finally:
            restoring.reset(token)
            source.state = state

    def approve(self, shape: Shape) -> None:
        self._remaining -= max(math.prod(shape), _SMALLEST_CHARGE)
        if self._remaining < 0:
            raise ValueError(f"a layer asks for arrays, such as one of shape {shape}, far larger than the file")

    def construct(self, cls: type[T], *args: Any, **kwargs: Any) -> T:
        with self.blank():
            made = cls.__new__(cls, *args, **kwargs)
            if isinstance(made, Module) and cls.__module__.startswith("pylayers."):
                vars(made)["reset"] = lambda stdv=None: made
            cls.__init__(made, *args, **kwargs)
            vars(made).pop("reset", None)
        return made

    def give(self, module: Module, name: str, array: Array | None) -> None:
        """Make `array` itself a parameter or buffer. Parameters that cover the same memory share one gradient."""
        setattr(module, name, array)
        if name not in module.parameterNames:
            return
        gradient = None
        if array is not None:
            if identity(array) not in self._gradients:
                self.check_size(array)
                self._gradients[identity(array)] = module, array, np.zeros(array.size, array.dtype)
            first, _, memory = self._gradients[identity(array)]
            gradient = view_like(memory, array)
            if first is not module:
                self._sharing |= {first, module}
                first._partners = module._partners = self._sharing
        setattr(module, gradient_name(name), gradient)

    def check_size(self, array: Array) -> Array:
        """A view with strides of 0 can claim any size."""
        if array.size > self.max_elements:
            raise ValueError(f"an array of shape {array.shape} is far larger than the file")
        return array

    def check_extent(self, module: Module) -> None:
        """Refuse a tree that is too deep, or that repeats its branches until walking it takes for ever."""
        self._extent(module)

    def _extent(self, module: Module) -> tuple[int, int]:
        if id(module) not in self._extents:
            children = [self._extent(child) for child in module.modules]
            count, depth = 1 + sum(n for n, _ in children), 1 + max((d for _, d in children), default=0)
            if count > MAX_MODULES or depth > MAX_DEPTH:
                raise ValueError(f"a model has more than {MAX_MODULES} modules, or more than {MAX_DEPTH} levels")
            self._extents[id(module)] = module, count, depth
        return self._extents[id(module)][1:]
