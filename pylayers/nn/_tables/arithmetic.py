"""Layers that combine the arrays of a table element by element.

The arrays broadcast as in NumPy, and each gradient is summed back to its input's shape.
"""

import functools
from typing import Any, ClassVar

import numpy as np

from ... import _graph
from ..._graph import Value
from ..._kernels.arrays import conform, empty_like, is_uniform, shape_of
from ..._types import Activity, Array, Shape
from ...ops import _operators as op
from ...ops._compute import accumulate, copy, elementwise, scaled, sum_axis, sum_to
from ...ops._product import as_table, multiply_table, refuse_column_with_vector, result_like, table_gradients
from .._core.arguments import check_dimension, flag, resolve_axis
from .._core.description import as_values
from .._core.fusion import DEFERS, TAKES_DEFERRED, Deferred, DeferredOutput, computed, template_of
from .._core.layer import Layer
from .._core.ownership import OUTPUT
from .._core.rearranging import expect_table, stack, unstack, zeros_like

__all__ = [
    "CAddTable",
    "CAddTensorTable",
    "CAveTable",
    "CDivTable",
    "CMaxTable",
    "CMinTable",
    "CMulTable",
    "CSubTable",
    "MixtureTable",
]


def _combined(function: str, values: list[Value]) -> Value:
    """The description of a binary function applied from left to right."""
    refuse_column_with_vector([value.shape for value in values])
    return functools.reduce(op.Binary(function), values)


class TableLayer(Layer):
    """A layer whose input is a table of arrays, converted to one type."""

    _refuses_by_shape = True

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)


class CAddTable(TableLayer):
    """The sum of a table of arrays. With `inplace` the result may take the first array's place."""

    _donates = OUTPUT
    _fusion = DEFERS | TAKES_DEFERRED
    output = DeferredOutput()

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = flag("inplace", inplace)

    def _accept(self, input: Activity) -> list[Any]:
        """If the sum of two terms can be deferred, it stands for the first, and the second only gives its shape."""
        if is_uniform(input):
            return list(input)
        if type(input) is list and len(input) == 2:
            first, second = input if type(input[0]) is Deferred else input[::-1]
            if type(first) is Deferred and (total := first.plus(second)):
                return [total, total.input]
        return as_table(computed(input))

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Array:
        return conform(gradOutput, template_of(self._result))

    def _forward(self, x: list[Any]) -> Any:
        if type(x[0]) is Deferred:
            return x[0] if self._may_defer else x[0].array()
        out = result_like(x)
        # With three or more, the first array could come up again after it has been overwritten.
        if len(x) == 2 and x[0].shape == out.shape and self._may_overwrite(x[0]):
            out = x[0]
        if len(x) == 1:
            return copy(x[0], out)
        elementwise("add", x[0], x[1], out=out)
        for item in x[2:]:
            elementwise("add", out, item, out=out)
        return out

    def _describe(self, x: Activity) -> Value:
        return _combined("add", as_values(x))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        hand_on = self._may_overwrite_gradient(dy)
        return [_share_of(dy, item, hand_on) for item in x]


class CMulTable(TableLayer):
    """The product of a table of any length, in which 0-d arrays and Python numbers are scalars.

    Each gradient is gradOutput times all the other inputs. There is no division, so zeros are exact.

    >>> product = nn.CMulTable()
    >>> table = [np.array([0.0, 2.0]), np.array([3.0, 0.0]), 10]
    >>> product.forward(table)
    array([0., 0.])
    >>> product.backward(table, np.ones(2))
    [array([30.,  0.]), array([ 0., 20.]), array(0.)]
    """

    _donates = OUTPUT

    def _forward(self, x: list[Array]) -> Array:
        return multiply_table(x)

    def _describe(self, x: Activity) -> Value:
        return _combined("multiply", as_values(x))

    def _gradients(self, x: list[Array], dy: Array, scale: float | None, propagate: bool) -> list[Array] | None:
        return table_gradients(x, dy) if propagate else None


class CAveTable(CAddTable):
    """The mean of a table of arrays."""

    def _forward(self, x: list[Array]) -> Array:
        y = super()._forward(x)
        return scaled(y, 1 / len(x), y)

    def _describe(self, x: Activity) -> Value:
        return super()._describe(x) * (1 / len(x))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [scaled(sum_to(dy, item.shape), 1 / len(x)) for item in x]


class PairLayer(TableLayer):
    def _accept(self, input: Activity) -> list[Array]:
        expect_table(input, 2)
        return as_table(input)


class CSubTable(PairLayer):
    """The first of two arrays minus the second."""

    _donates = OUTPUT

    def _forward(self, x: list[Array]) -> Array:
        return elementwise("add_scaled", *x, settings=(-1,), out=result_like(x))

    def _describe(self, x: Activity) -> Value:
        return _combined("subtract", as_values(x, 2))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [_share_of(dy, x[0], self._may_overwrite_gradient(dy)), scaled(sum_to(dy, x[1].shape), -1)]


class CDivTable(PairLayer):
    """The first of two arrays divided by the second."""

    def _forward(self, x: list[Array]) -> Array:
        return elementwise("quotient", *x, out=result_like(x))

    def _describe(self, x: Activity) -> Value:
        return _combined("divide", as_values(x, 2))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        above = elementwise("quotient", dy, x[1])
        below = elementwise("scaled_product", above, self._result, settings=(-1,))
        return [sum_to(above, x[0].shape), sum_to(below, x[1].shape)]


class Choosing(TableLayer):
    _function: ClassVar[str]  # of the graph's `Binary`
    _choice: ClassVar[str]  # the scalar function that computes it

    def _forward(self, x: list[Array]) -> Array:
        y = elementwise(self._choice, x[0], x[-1], out=result_like(x))
        for item in x[1:-1]:
            elementwise(self._choice, y, item, out=y)
        return y

    def _describe(self, x: Activity) -> Value:
        return _combined(self._function, as_values(x))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        gradients = []
        for item in x[:-1]:
            gradients.append(elementwise("if_chosen", item, self._result, dy))
            dy = elementwise("unless_chosen", item, self._result, dy)
        gradients.append(dy if gradients else copy(dy))
        return [sum_to(gradient, item.shape) for gradient, item in zip(gradients, x, strict=True)]


class CMaxTable(Choosing):
    """The largest of a table's arrays at each element. At a tie the first gets the gradient."""

    _function, _choice = "maximum", "greater_of"


class CMinTable(Choosing):
    """The smallest of a table's arrays at each element. At a tie the first gets the gradient."""

    _function, _choice = "minimum", "lesser_of"


class CAddTensorTable(Layer):
    """From ``[v, [a, b, ...]]`` to ``[v + a, v + b, ...]``."""

    def _accept(self, input: Activity) -> list[Activity]:
        expect_table(input, 2)
        expect_table(input[1])
        common, *items = as_table([input[0], *input[1]])
        return [common, items]

    def _forward(self, x: list[Activity]) -> list[Array]:
        common, items = x
        return [elementwise("add", item, common, out=result_like([item, common])) for item in items]

    def _describe(self, x: Activity) -> list[Value]:
        expect_table(x, 2)
        expect_table(x[1])
        common, *items = as_values([x[0], *x[1]])
        return [_combined("add", [item, common]) for item in items]

    def _backward(self, x: list[Activity], dy: list[Array]) -> list[Activity]:
        (common, items), total = x, zeros_like(x[0])
        for gradient in dy:
            accumulate(total, sum_to(gradient, common.shape))
        return [total, [_share_of(gradient, item) for gradient, item in zip(dy, items, strict=True)]]


class MixtureTable(Layer):
    """From ``[gates, experts]`` to the sum of the experts, each weighted by its gate.

    The gates are ``([N,] E)``. The experts are a table of `E` arrays of one shape, or one array that has them along
    `dimension`: by default the first after the batch.

    >>> nn.MixtureTable().forward([np.array([0.25, 0.75]), [np.zeros(3), np.full(3, 4.0)]])
    array([3., 3., 3.])
    """

    dimension: int | None
    axis: int | None
    _donates = OUTPUT

    def __init__(self, dimension: int | None = None, *, axis: int | None = None) -> None:
        self.dimension, self.axis = (None, None) if dimension is axis is None else check_dimension(dimension, axis)

    def _accept(self, input: Activity) -> list[Activity]:
        expect_table(input, 2)
        if type(shape_of(input[1])) is tuple:
            return as_table(input)
        gates, *experts = as_table([input[0], *input[1]])
        return [gates, experts]

    def _alignment(self, gates: Shape, experts: Shape, were_table: bool) -> tuple[int, Shape]:
        """The axis that runs over the stacked experts, and the shape in which the gates broadcast against them."""
        if len(gates) not in (1, 2):
            raise ValueError(f"expected gates of shape ([N,] E), got {gates}")
        batch = len(gates) - 1
        axis = batch if were_table else resolve_axis(experts, self.dimension or len(gates), self.axis)
        if axis < batch or experts[:batch] + experts[axis : axis + 1] != gates:
            raise ValueError(f"expected an expert for each of the gates {gates}, got experts of shape {experts}")
        return axis, tuple(size if i == axis or i < batch else 1 for i, size in enumerate(experts))

    def _forward(self, x: list[Activity]) -> Array:
        gates, experts = x
        if were_table := isinstance(experts, list):
            experts = stack(experts, int(gates.ndim > 1 and experts[0].ndim > 0))
        axis, shape = self._alignment(gates.shape, experts.shape, were_table)
        self._saved = gates, experts, axis = gates.reshape(shape), experts, axis
        return sum_axis(elementwise("multiply", experts, gates), axis).squeeze(axis)

    def _describe(self, x: Activity) -> Value:
        expect_table(x, 2)
        if were_table := isinstance(x[1], list):
            gates, *items = as_values([x[0], *x[1]])
            experts = _graph.stack(items, gates.ndim - 1)
        else:
            gates, experts = as_values(x)
        axis, shape = self._alignment(gates.shape, experts.shape, were_table)
        return (experts * gates.reshape(shape)).sum(axis)

    def _backward(self, x: list[Activity], dy: Array) -> list[Activity]:
        gates, experts, axis = self._saved
        dy = np.expand_dims(dy, axis)
        of_gates = sum_to(elementwise("multiply", experts, dy), gates.shape).reshape(x[0].shape)
        of_experts = elementwise("multiply", gates, dy, out=empty_like(experts))
        return [of_gates, unstack(of_experts, axis) if isinstance(x[1], list) else of_experts]


def _share_of(dy: Array, term: Array, hand_on: bool = False) -> Array:
    """The gradient of one term of a sum. It is `dy` itself only with `hand_on`."""
    gradient = dy if dy.shape == term.shape else sum_to(dy, term.shape)
    return gradient if hand_on or gradient.size != dy.size else copy(gradient)
