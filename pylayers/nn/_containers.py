"""Modules that hold other modules."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any, Self, overload

from .._kernels.arrays import as_real, conform, shape_of
from .._types import Activity
from ..ops._compute import each
from ._arguments import whole
from ._errors import REFUSALS, name_position
from ._layer import Layer, as_activity
from ._module import Module

__all__ = ["ConcatTable", "Container", "ParallelTable", "Sequential"]


class Parent(Layer):
    """A built-in module that runs other modules, always through `_run` and `_run_backward`."""

    modules: list[Module]

    def _accept(self, input: Activity) -> Activity:
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if self._given_spare is None:  # the outermost container checks for all
            modules = self.listModules()
            if len(set(map(id, modules))) < len(modules):
                _refuse_repeats(modules)
        return gradOutput

    def _run(self, position: int, x: Activity, spare: bool = False) -> Activity:
        """Run a child forwards. `spare` says that nothing else needs `x`."""
        child = self.modules[position]
        child._given_spare = spare
        try:
            return child.forward(x)
        except BaseException as error:
            self._input_shape = None  # some children have moved on, so the earlier forward is lost too
            if isinstance(error, REFUSALS):
                name_position(error, self, position, child)
            raise
        finally:
            child._given_spare = None

    def _run_backward(
        self,
        position: int,
        x: Activity,
        dy: Activity,
        scale: builtins.float | None,
        propagate: bool,
        spare: bool = False,
    ) -> Activity:
        """Run a child backwards, with `scale` and `propagate` as in `_gradients`, and drop its gradInput."""
        child = self.modules[position]
        child._given_spare = spare and child._takes_spare
        try:
            if scale is not None:
                dx = child.backward(x, dy, scale, propagateBack=propagate or child.keepGradInput)
            else:
                dx = child.updateGradInput(x, dy) if propagate else None
            child.gradInput = dx if child.keepGradInput else None
            return dx if propagate else None
        except REFUSALS as error:
            name_position(error, self, position, child)
            raise
        finally:
            child._given_spare = None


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


class Sequential(Container):
    """Feeds each module's output to the next.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ELU()).add(nn.Linear(8, 2))
    >>> model
    Sequential
      [0] Linear(4, 8)
      [1] ELU()
      [2] Linear(8, 2)
    >>> model.forward(np.ones((5, 4))).shape
    (5, 2)
    """

    def _forward(self, x: Activity) -> Activity:
        outputs: list[Activity] = []
        spare, earlier_shape = False, self._input_shape
        for position, child in enumerate(self.modules):
            try:
                x = self._run(position, x, spare)
            except REFUSALS:
                if position == 0 and child._input_shape is not None:  # nothing has moved on
                    self._input_shape = earlier_shape
                raise
            outputs.append(x)
            self._saved = outputs  # at once, so that each old output is free as soon as its layer has a new one
            spare = child._output_is_spare
        if self._is_built_in:
            self._output_is_spare = spare
        return x

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        modules, inputs, first = self.modules, [x, *(self._saved or ())], 0
        if not modules:  # no child will check it
            dy = conform(dy, as_activity(x))
        elif len(inputs) != len(modules) + 1:
            raise ValueError("its modules have changed since the latest forward")
        while not propagate and first < len(modules) - 1 and not modules[first]._needs_backward():
            first += 1
        spare = bool(self._given_spare)
        for position in range(len(modules) - 1, first - 1, -1):
            child = modules[position]
            # A first child that would only hand the spare array on must copy it, since the result is the caller's.
            spare = spare and (position > 0 or child._gradient_is_spare or self._given_spare is not None)
            dy = self._run_backward(position, inputs[position], dy, scale, propagate or position > first, spare)
            spare = child._gradient_is_spare and not child.keepGradInput
        if self._is_built_in:
            self._gradient_is_spare = spare
        return dy if propagate else None


class Branching(Container):
    """A container whose output is the table of its children's."""

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if not isinstance(gradOutput, (list, tuple)) or len(gradOutput) != len(self.modules):
            raise ValueError(f"expected gradOutput of shapes {shape_of(self._result)}, got {shape_of(gradOutput)}")
        return super()._accept_gradient(gradOutput, x)


class ConcatTable(Branching):
    """Gives the same input to each module, and returns the table of their outputs."""

    def _forward(self, x: Activity) -> list[Activity]:
        return [self._run(position, x) for position in range(len(self.modules))]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        total = GradientSum()
        for position, child in enumerate(self.modules):
            total.add(self._run_backward(position, x, dy[position], scale, propagate), child)
        self._gradient_is_spare = total.is_spare and self._is_built_in
        return total.value


class ParallelTable(Branching):
    """Applies the i-th module to the i-th item of a table."""

    def _forward(self, x: Activity) -> list[Activity]:
        if not isinstance(x, (list, tuple)) or len(x) != len(self.modules):
            found = f"one of {len(x)}" if isinstance(x, (list, tuple)) else f"an array of shape {shape_of(x)}"
            raise ValueError(f"expected a table of {len(self.modules)} items, got {found}")
        return [self._run(position, item) for position, item in enumerate(x)]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        gradients = [self._run_backward(i, item, dy[i], scale, propagate) for i, item in enumerate(x)]
        return gradients if propagate else None


class GradientSum:
    """Adds up the gradients that meet at a fan-out, in place where one of them is spare. None counts as zero."""

    def __init__(self) -> None:
        self.value: Activity = None
        self.is_spare = False

    def add(self, gradient: Activity, source: Module | None = None) -> None:
        if gradient is None:
            return
        spare = source is not None and source._gradient_is_spare and not source.keepGradInput
        if self.value is None:
            self.value, self.is_spare = gradient, spare
        elif isinstance(gradient, (list, tuple, dict)):
            self.value, self.is_spare = _add(self.value, gradient), False
        else:
            self.value, self.is_spare = _add(self.value, gradient, self.is_spare, spare), True


def _add(a: Activity, b: Activity, a_is_spare: bool = False, b_is_spare: bool = False) -> Activity:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, (list, tuple)):
        return [_add(one, other) for one, other in zip(a, b, strict=True)]
    if isinstance(a, dict):
        return {key: _add(one, b[key]) for key, one in a.items()}
    a = as_real(a)
    b = as_real(b, a.dtype)
    return each("add", a, b, out=a if a_is_spare else b if b_is_spare else None)
