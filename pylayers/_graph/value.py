"""A tensor of the graph, with NumPy's spelling for the commonest operators."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._kernels.arrays import get_default_dtype
from .._types import Array
from ..ops import _operators as op
from ..ops._sizes import Dimension, Dimensions, broadcast, is_static, maximum, minimum, same, simplified

OBJECT = np.dtype(object)


def _binary(function: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return lambda a, b: op.Binary(function)(a, b), lambda a, b: op.Binary(function)(b, a)


def _comparison(relation: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return lambda a, b: op.Compare(relation)(a, b), lambda a, b: op.Compare(relation)(b, a)


class Value:
    """An input, a constant, or a result of a node. Its sizes may be symbols, but its rank and type are known.

    Axes may count from the end here. ``==`` tells whether two values are the same one; `equal` compares elements.
    """

    #: The elements of a constant.
    array: Array | None = None
    #: The elements of a small integer tensor that depends on symbols alone, as an array of objects.
    sizes: Array | None = None
    #: The node that computes it.
    node: Any = None

    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, graph: Any, shape: Dimensions, dtype: np.dtype[Any]) -> None:
        self.graph, self._shape, self.dtype = graph, tuple(shape), dtype
        self._replacements = 0  # how many of the graph's the shape has had

    @property
    def shape(self) -> Dimensions:
        if self._replacements != (count := len(self.graph.symbols.replacements)):
            self._shape, self._replacements = simplified(self._shape), count
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> Dimension:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape}>"

    def __bool__(self) -> bool:
        raise TypeError("a tensor's elements are not known while a graph is built")

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("subtract")
    __mul__, __rmul__ = _binary("multiply")
    __truediv__, __rtruediv__ = _binary("divide")
    __pow__, __rpow__ = _binary("power")
    maximum = __or__ = _binary("maximum")[0]
    minimum = __and__ = _binary("minimum")[0]
    __lt__, __gt__ = _comparison("less")
    __le__, __ge__ = _comparison("less_equal")
    equal, not_equal = _comparison("equal")[0], _comparison("not_equal")[0]

    def __getitem__(self, index: Any) -> Value:
        """NumPy's basic indexing: whole numbers, slices, None and an ellipsis."""
        parts = index if isinstance(index, tuple) else (index,)
        y, axis = self, 0
        for part in parts:
            if part is Ellipsis:
                axis += self.ndim - sum(other is not None and other is not Ellipsis for other in parts)
            elif part is None:
                y, axis = y.unsqueeze(axis), axis + 1
            elif isinstance(part, builtins.slice):
                y, axis = y.slice(axis, part.start, part.stop, part.step or 1), axis + 1
            else:
                y = y.select(axis, part)
        return y

    __iter__ = None  # or Python would take the first axis apart, and fix its size

    def __neg__(self) -> Value:
        return self * -1

    def __invert__(self) -> Value:
        return self.equal(False)

    def __matmul__(self, other: Any) -> Value:
        """As in NumPy, a vector is a matrix with an axis that is dropped afterwards."""
        other = self.graph.as_value(other, self.dtype)
        if self.ndim == 1:
            return (self.unsqueeze(0) @ other).squeeze(-1 if other.ndim == 1 else -2)
        return op.MatMul()(self, other) if other.ndim != 1 else (self @ other.unsqueeze(1)).squeeze(-1)

    def apply(self, function: str, *settings: float) -> Value:
        """A scalar function of each element, such as ``x.apply("elu", 1.0)``."""
        return op.Unary(function, tuple(map(float, settings)))(self)

    def where(self, chosen: Any, otherwise: Any) -> Value:
        return op.Where()(self, chosen, otherwise)

    def astype(self, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if self.sizes is not None and dtype.kind == "i" and dtype.itemsize >= 4:
            return self.graph.sizes(self.sizes, dtype)
        return self if dtype == self.dtype else op.Cast(dtype)(self)

    def real(self, dtype: np.dtype[Any] | None = None) -> Value:
        """As a layer takes its input: in `dtype` or, without one, in its own float type or else the default."""
        if dtype is None:
            dtype = self.dtype if self.dtype.kind == "f" else get_default_dtype()
        return self.astype(dtype)

    def axis(self, axis: int, more: int = 0) -> int:
        """`axis` counted from 0, in this tensor or in one with `more` axes."""
        if not -self.ndim - more <= axis < self.ndim + more:
            raise ValueError(f"expected an input with an axis {axis}, got shape {self.shape}")
        return operator.index(axis % (self.ndim + more))

    def axes(self, axes: int | Iterable[int] | None, more: int = 0) -> tuple[int, ...]:
        """In rising order; None means all."""
        chosen = range(self.ndim) if axes is None else axes if isinstance(axes, Iterable) else [axes]
        found = sorted(self.axis(axis, more) for axis in chosen)
        if len(set(found)) < len(found):
            raise ValueError(f"expected each axis once, got {axes}")
        return tuple(found)

    def reshape(self, *shape: Any) -> Value:
        """One size may be -1."""
        shape = _as_shape(shape)
        if free := [axis for axis, size in enumerate(shape) if same(size, -1)]:
            before, after = shape[: free[0]], shape[free[0] + 1 :]
            if len(free) > 1 or math.prod(before + after) == 0:
                raise ValueError(f"cannot reshape {self.shape} to {shape}")
            shape = *before, self.size // math.prod(before + after), *after
        return self if same(shape, self.shape) else op.Reshape(shape)(self)

    def unsqueeze(self, *axes: int) -> Value:
        """`axes` are places in the result."""
        added, sizes = self.axes(axes, len(axes)), iter(self.shape)
        return self.reshape([1 if axis in added else next(sizes) for axis in range(self.ndim + len(added))])

    def squeeze(self, *axes: int) -> Value:
        dropped = self.axes(axes)
        if any(self.shape[axis] != 1 for axis in dropped):
            raise ValueError(f"expected a size of 1 along the axes {axes}, got shape {self.shape}")
        return self.reshape([size for axis, size in enumerate(self.shape) if axis not in dropped])

    def transpose(self, *order: Any) -> Value:
        order = tuple(map(self.axis, _as_shape(order)))
        return self if order == tuple(range(self.ndim)) else op.Transpose(order)(self)

    def swapaxes(self, one: int, other: int) -> Value:
        order = list(range(self.ndim))
        order[self.axis(one)], order[self.axis(other)] = other, one
        return self.transpose(order)

    def moveaxis(self, source: int, target: int) -> Value:
        order = list(range(self.ndim))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.transpose(order)

    def expand(self, *shape: Any) -> Value:
        """Broadcast together with `shape`."""
        shape = broadcast(self.shape, _as_shape(shape))
        return self if same(shape, self.shape) else op.Expand(shape)(self)

    def narrow(self, axis: int, start: Dimension, count: Dimension, step: int = 1) -> Value:
        """`count` elements from `start` on, all of which must exist."""
        axis = self.axis(axis)
        return (
            self if same((start, count, step), (0, self.shape[axis], 1)) else op.Slice(axis, start, count, step)(self)
        )

    def slice(self, axis: int, start: Dimension = None, stop: Dimension = None, step: int = 1) -> Value:
        """As Python slices: negative bounds count from the end, and those beyond the ends are moved to them."""
        size = self.shape[self.axis(axis)]
        if step == 0:
            raise ValueError("expected a step other than 0")
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def clamped(bound: Dimension, default: Dimension) -> Dimension:
            if bound is None or (is_static(bound) and abs(bound) >= _ENDLESS):
                return default if bound is None else high if bound > 0 else low
            return (
                low
                if same(bound, 0) and step > 0
                else maximum(bound + size, low)
                if bound < 0
                else minimum(bound, high)
            )

        start, stop = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
        span = stop - start if step > 0 else start - stop
        count = (span + abs(step) - 1) // abs(step)
        return self.narrow(axis, start, count if same(span, size) else maximum(count, 0), step)

    def select(self, axis: int, index: Dimension) -> Value:
        """One position along `axis`, which is dropped."""
        return self.narrow(axis, index + self.shape[self.axis(axis)] if index < 0 else index, 1).squeeze(axis)

    def flip(self, axis: int) -> Value:
        return self.slice(axis, step=-1)

    def split(self, axis: int, sizes: int | Sequence[Dimension]) -> list[Value]:
        """Into so many equal parts, or into parts of these sizes."""
        total, parts, start = self.shape[self.axis(axis)], [], 0
        lengths = sizes if isinstance(sizes, Sequence) else [total // sizes] * sizes
        if sum(lengths) != total:
            raise ValueError(f"cannot split axis {axis} of {self.shape} into {sizes}")
        for length in lengths:
            parts.append(self.narrow(axis, start, length))
            start += length
        return parts

    def pad(
        self, before: Sequence[Dimension], after: Sequence[Dimension], mode: str = "constant", value: float = 0
    ) -> Value:
        """An amount for each axis. Negative ones crop, after the padding."""
        added = [tuple(amount if amount >= 0 else 0 for amount in side) for side in (before, after)]
        y = (
            self
            if same((*added[0], *added[1]), (0,) * 2 * self.ndim)
            else op.Pad(added[0], added[1], mode, value)(self)
        )
        for axis, (size, start, end) in enumerate(zip(self.shape, before, after, strict=True)):
            y = y.narrow(axis, added[0][axis] - start, start + size + end)
        return y

    def take(self, indices: Any, axis: int = 0) -> Value:
        return op.Gather(self.axis(axis))(self, self.graph.as_value(indices, op.INT64))

    def reduce(self, kind: str, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        """The "sum", "mean", "prod", "max" or "min"."""
        chosen = self.axes(axes)
        y = op.Reduce(kind, chosen)(self) if chosen else self
        return y if keepdims else y.squeeze(*chosen)

    def sum(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("sum", axes, keepdims)

    def mean(self, axes: int | Iterable[int] | None = None, keepdims: bool = False) -> Value:
        return self.reduce("mean", axes, keepdims)

    def softmax(self, axis: int = -1, logarithm: bool = False) -> Value:
        return op.Softmax(self.axis(axis), logarithm)(self)


_ENDLESS = 2**31 - 1  # exporters write this, or more, for "to the end"


def _as_shape(sizes: tuple[Any, ...]) -> Dimensions:
    """From sizes given one by one, or as a single sequence."""
    given = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Iterable) else sizes
    return tuple(simplified(size) if not is_static(size) else operator.index(size) for size in given)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    return parts[0] if len(parts) == 1 else op.Concat(parts[0].axis(axis))(*parts)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([part.unsqueeze(axis) for part in parts], axis)
