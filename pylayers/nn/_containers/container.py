"""The base classes of modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self, overload

from ..._types import Activity
from .._core.arguments import whole
from .._core.hierarchy import listed_modules, would_hold_itself
from .._core.layer import Layer
from .._core.lookup import NameIndex
from .._core.module import Module
from .._core.ownership import CALLED_DIRECTLY, Owner

__all__ = ["Container"]


class Parent(Layer, Owner):
    """A built-in module that runs other modules, always through `_run` and `_run_backward`."""

    modules: list[Module]
    _runs_children = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        parent = super().__new__(cls, *args, **kwargs)
        if cls.modules == ():  # here, since a subclass need not call `__init__`
            parent.modules = []
        return parent

    def _accept(self, input: Activity) -> Activity:
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if self._argument_access == CALLED_DIRECTLY:  # one search, by the outermost container
            modules = listed_modules(self)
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
    :meth:`remove` count from 1. ``container["name"]`` is the module, at any depth, that :meth:`~Module.setName` named.
    Of several with that name it is the least deep, and a tie is a KeyError, as is a name that none has.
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
        if would_hold_itself(self, module):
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
        vars(self).pop("_name_index", None)  # the newcomer may have a name that is taken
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
        return iter(tuple(self.modules))  # the loop may remove some

    @overload
    def __getitem__(self, index: int | str) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | str | slice) -> Module:
        """A slice is a container of the same kind, holding the same modules."""
        if isinstance(index, str):
            return self._name_index.find(self, index).module
        if not isinstance(index, slice):
            return self.modules[index]
        part = self.__copy__()
        part.modules, part._flat = self.modules[index], None
        part._forget()
        return part

    def __contains__(self, item: object) -> bool:
        """Whether a module is among the children, or a name is that of a module at any depth."""
        return bool(self._name_index.matches(self, item)) if isinstance(item, str) else item in self.modules

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex()

    def _replace_named(self, name: str, new: Module) -> None:
        parent, step, old = self._name_index.find(self, name)
        self._check_child(new)
        if isinstance(parent, Container) and isinstance(step, int):
            parent[step] = new
        else:
            parent.replace(lambda module: new if module is old else module)
        if new._given_name is None:  # as in a dict, the name now stands for the new module
            new._given_name, new._alias = old._given_name, old._alias

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, str):
            self._replace_named(index, value)
            return
        modules = self._editable_modules()
        if isinstance(index, slice):
            modules = list(modules)
            modules[index] = list(map(self._check_child, value))
            self._set_modules(modules)
        elif self._check_child(value) is not modules[index]:
            self._note_change(modules[index])
            self._note_change(value)
            modules[index] = value

    def __delitem__(self, index: int | str | slice) -> None:
        if isinstance(index, str):
            parent, step, _ = self._name_index.find(self, index)
            if not isinstance(parent, Container) or not isinstance(step, int):
                raise TypeError(f"{parent._label()}: its part {index!r} can be replaced, but not removed")
            del parent[step]
            return
        modules = self._editable_modules()
        for module in modules[index] if isinstance(index, slice) else [modules[index]]:
            self._note_change(module)
        del modules[index]

    def _editable_modules(self) -> list[Module]:
        if not isinstance(self.modules, list):  # the user has assigned a tuple
            self.modules = list(self.modules)
        return self.modules

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.modules = list(self.modules)
        return twin
