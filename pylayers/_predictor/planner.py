"""Turns nodes into a program for one set of sizes: it picks memory orders, places tensors and makes the steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._graph import Node
from .._kernels import program, tensors
from .._kernels.tensors import Tensor
from .._runtime.dispatch import kernels
from .._trees import leaves
from .._types import Array, Shape
from ..ops._operators import Operator, Type
from .arena import Arena
from .weights import Weights

Order = tuple[int, ...]  # of the axes in memory, outermost first
# From a planner, an operator with real sizes and its input tensors, to its result or results. It may decline with None.
Lowering = Callable[..., Tensor | list[Tensor] | None]
L = TypeVar("L", bound=Lowering)

LOWERINGS: dict[type, Lowering] = {}
_MAX_BYTES = 1 << 48  # of a tensor: the address space


class Note(NamedTuple):
    """A line of `explain`, for the steps from `first_step` on. Without a node, they are a copy by the planner."""

    node: Node | None
    shape: Shape
    remark: str
    first_step: int


def lowers(*operators: type) -> Callable[[L], L]:
    """Register the function that turns these operators into steps. It never meets a result without elements."""

    def register(function: L) -> L:
        LOWERINGS.update(dict.fromkeys(operators, function))
        return function

    return register


def channels_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


def sides_of(x: Tensor, order: Order, first: int, last: int | None = None) -> tuple[int, int, int]:
    """The elements outside, along and inside the axes from `first` to `last`, which are neighbours in `order`."""
    sizes, start = x.transpose(order).shape, order.index(first)
    end = 1 + (start if last is None else order.index(last))
    return math.prod(sizes[:start]), math.prod(sizes[start:end]), math.prod(sizes[end:])


class Planner:
    """A lowering holds on to a tensor for as long as a step that is yet to be made will read it."""

    def __init__(self, weights: Weights, inputs: int) -> None:
        self.weights = weights
        self.steps: list[program.Step] = []
        self.arrays: list[Type] = []  # that each run allocates for its results; they follow the inputs
        self.notes: list[Note] = []
        #: The types of the results of the node that is being lowered.
        self.types: list[Type] = []
        self._first_array = program.FIRST_ARRAY + inputs
        self._arena = Arena()
        self._constants: list[Any] = []
        self._node: Node | None = None
        self._escaping: Sequence[bool] = ()

    def lower(
        self, node: Node, operator: Operator, types: list[Type], escaping: Sequence[bool], inputs: list[Any]
    ) -> Any:
        """The node's results. Those that are `escaping` will go to the caller, and so are not put in the arena."""
        self._node, self.types, self._escaping = node, types, escaping
        if not any(math.prod(shape) for shape, _ in types):
            return [self.temporary(*result) for result in types]
        lowering = LOWERINGS.get(type(operator))
        results = lowering(self, operator, *inputs) if lowering else None
        if results is None:
            return self._call_kernel(operator, inputs)
        return results if isinstance(results, list) else [results]

    def _call_kernel(self, operator: Operator, inputs: list[Tensor | None]) -> list[Tensor]:
        results, count = [self.result(index=index) for index in range(len(self.types))], len(inputs)

        def compute(*arrays: Any) -> None:
            for target, computed in zip(arrays[count:], leaves(operator.compute(*arrays[:count])), strict=True):
                target[...] = computed

        self.emit(program.Callback(compute, [*inputs, *results]), "Python")
        return results

    def finish(self, constants: object) -> program.Program:
        count = self._first_array - program.FIRST_ARRAY + len(self.arrays)
        return program.Program(self.steps, (constants, self._constants), self._arena.size, count)

    @property
    def arena_bytes(self) -> int:
        return self._arena.size

    def emit(self, step: program.Step, remark: str = "") -> None:
        self.steps.append(step)
        if remark or not self.notes or self.notes[-1].node is not self._node:
            self.notes.append(Note(self._node, self.types[0].shape, remark, len(self.steps) - 1))

    def kernels(self, x: Any) -> Any:
        """The steps for the float type of `x`."""
        return kernels[x.dtype.itemsize].steps

    def constant(self, array: Array | None) -> Any:
        """A tensor for an array that the program then keeps, or None for None."""
        self._constants.append(array)
        return None if array is None else tensors.like(array)

    def result(self, order: Order | None = None, index: int = 0) -> Tensor:
        """Memory for a result of the node."""
        return (self.array if self._escaping[index] else self.temporary)(*self.types[index], order)

    def temporary(self, shape: Shape, dtype: np.dtype[Any], order: Order | None = None) -> Tensor:
        block = self._arena.allocate(_checked_bytes(shape, dtype))
        return tensors.dense(program.ARENA, block.offset, shape, order, dtype, block)

    def array(self, shape: Shape, dtype: np.dtype[Any], order: Order | None = None) -> Tensor:
        _checked_bytes(shape, dtype)
        self.arrays.append(Type(shape if order is None else tuple(shape[axis] for axis in order), dtype))
        return tensors.dense(self._first_array + len(self.arrays) - 1, 0, shape, order, dtype)

    def own_array(self, x: Tensor, taken: set[int]) -> tuple[int, Tensor]:
        """`x` as the whole of an array that no other output has `taken`, and which of `arrays` that is."""
        index = x.address[0] - self._first_array
        if (
            index < 0
            or index in taken
            or x.size != math.prod(self.arrays[index].shape)
            or x.address[1]
            or not x.is_dense(x.order())
        ):
            self._node, self.types = None, [Type(x.shape, x.dtype)]
            x, index = self.copy(x, self.array(x.shape, x.dtype, x.order())), len(self.arrays) - 1
        taken.add(index)
        return index, x

    def copy(self, x: Tensor, target: Tensor) -> Tensor:
        """`x` may broadcast, or be of another type."""
        if not target.size:
            return target
        if x.dtype != target.dtype or x.dtype.kind != "f":
            self.emit(program.Typed("cast", [x], target))
        elif sides := _as_transposition(x, target):
            self.emit(self.kernels(x).Transpose(x, target, sides))
        else:
            self.emit(self.kernels(x).Chain([x], (), target))
        return target

    def dense(self, x: Any, order: Order | None = None) -> Any:
        """`x` without gaps and with its axes in `order`, by default C's: itself if it can be, and None for None."""
        if x is None or x.is_dense(order):
            return x
        node, types = self._node, self.types
        self._node, self.types = None, [Type(x.shape, x.dtype)]
        x = self.copy(x, self.temporary(x.shape, x.dtype, order))
        self._node, self.types = node, types
        return x

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x.reshape(shape) or self.dense(x).reshape(shape)


def _checked_bytes(shape: Shape, dtype: np.dtype[Any]) -> int:
    if (size := math.prod(shape) * dtype.itemsize) > _MAX_BYTES:
        raise MemoryError(f"cannot allocate an array of shape {shape}")
    return size


def _as_transposition(x: Tensor, target: Tensor) -> tuple[int, int, int] | None:
    """The sides for the transposing kernel, if the copy is between C order and channels-last or the like."""
    shape = x.shape
    if shape != target.shape or not (x.is_dense(x.order()) and target.is_dense(target.order())):
        return None
    before, after = ([axis for axis in tensor.order() if shape[axis] > 1] for tensor in (x, target))
    if before == after:
        return None
    start = next(i for i, (one, other) in enumerate(zip(before, after, strict=True)) if one != other)
    middle = before.index(after[start])
    if after[start:] != before[middle:] + before[start:middle]:
        return None
    outer, rows, columns = (
        math.prod(shape[axis] for axis in axes) for axes in (before[:start], before[start:middle], before[middle:])
    )
    return outer, rows, columns
