"""The base classes of modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self, overload

from ..._types import Activity
from .._core.arguments import whole
from .._core.layer import Layer
from .._core.module import Module
from .._core.ownership import CALLED_DIRECTLY, Owner

__all__ = ["Container"]


class Parent(Layer, Owner):
    """A built-in module that runs other modules, always through `_run` and `_run_backward`."""

    modules: list[Module]
    _runs_children = True

    def _accept(self, input: Activity) -> Activity:
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if self._argument_access == CALLED_DIRECTLY:  # the outermost container checks for all
            modules = self.listModules()
            if len(set(map(id, modules))) < len(modules):
                _refuse_repeats(modules)
        return gradOutput


def _refuse_repeats(modules: list[Module]) -> None:
    seen = set()
    for module in modules:
        if id(module) in seen:
            advice = 'give each place its own module, or share parameters with clone("weight", "bias")'
            raise ValueError(f"{module._label()} is in the model twice, but remembers only one forward; {advice}")
        seen.add(id(module))


class Container(Parent):
    """The base of modules that hold a list of others.

    It indexes, assigns, slices and iterates as a list does, from 0. Torch7's :meth:`get`, :meth:`insert` and
    :meth:`remove` count from 1.
    """

    def __init__(self, *children: Module) -> None:
        self.modules = []
        if type(self).__init__ is Container.__init__:
            self._arguments = (), {}  # the children may be replaced, and are found in `modules`
        for child in children:
            self.add(child)

    def _check_child(self, module: Any) -> Module:
        if not isinstance(module, Module):
            hint = "; did you mean to call the class?" if isinstance(module, type) else ""
            raise TypeError(f"{type(self).__name__}: expected a module, got {module!r:.60}{hint}")
        if any(inner is self for inner in module.listModules()):
            raise ValueError(f"{type(self).__name__}: a container cannot hold itself")
        return module

    def _position(self, index: int, count: int) -> int:
        if not 1 <= whole("index", index) <= count:
            raise ValueError(f"{type(self).__name__}: expected an index from 1 to {count}, got {index}")
        return int(index) - 1

    def add(self, module: Module) -> Self:
        """Append a module."""
        return self.insert(module)

    def insert(self, module: Module, index: int | None = None) -> Self:
        """Put a module at `index`, counted from 1; by default at the end."""
        position = len(self.modules) if index is None else self._position(index, len(self.modules) + 1)
        self._note_change(self._check_child(module))
        self.modules.insert(position, module)
        return self

    def remove(self, index: int | None = None) -> Self:
        """Take out the module at `index`, counted from 1; by default the last."""
        del self[self._position(len(self.modules) if index is None else index, len(self.modules))]
        return self

    def get(self, index: int) -> Module:
        """The module at `index`, counted from 1."""
        return self.modules[self._position(index, len(self.modules))]

    def size(self) -> int:
        """The number of modules."""
        return len(self.modules)

    def __len__(self) -> int:
        return len(self.modules)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Module]:
        return iter(self.modules)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module:
        """A slice is a container of the same kind, holding the same modules."""
        if not isinstance(index, slice):
            return self.modules[index]
        part = self.__copy__()
        part.modules, part._flat, part._partners = self.modules[index], None, None
        part._forget()
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        modules = list(self.modules)
        modules[index] = list(map(self._check_child, value)) if isinstance(index, slice) else self._check_child(value)
        self._set_modules(modules)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self.modules)
        del modules[index]
        self._set_modules(modules)
