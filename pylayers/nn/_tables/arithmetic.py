"""Layers that combine the arrays of a table element by element.

The arrays broadcast as in NumPy, and each gradient is summed back to its input's shape.
"""

from typing import ClassVar

import numpy as np

from ..._kernels.arrays import empty_like, shape_of
from ..._types import Activity, Array
from ...ops._compute import accumulate, copy, elementwise, scaled, sum_axis, sum_to
from ...ops._product import as_table, multiply_table, result_like, table_gradients
from .._core.arguments import check_dimension, flag, resolve_axis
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


class TableLayer(Layer):
    """A layer whose input is a table of arrays, converted to one type."""

    _refuses_by_shape = True

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)


class CAddTable(TableLayer):
    """The sum of a table of arrays. With `inplace` the result may take the first array's place."""

    _donates = OUTPUT

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = flag("inplace", inplace)

    def _forward(self, x: list[Array]) -> Array:
        out = result_like(x)
        # Beyond two arrays, a later one could be the first again.
        if len(x) == 2 and x[0].shape == out.shape and self._may_overwrite(x[0]):
            out = x[0]
        if len(x) == 1:
            return copy(x[0], out)
        elementwise("add", x[0], x[1], out=out)
        for item in x[2:]:
            elementwise("add", out, item, out=out)
        return out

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

    def _gradients(self, x: list[Array], dy: Array, scale: float | None, propagate: bool) -> list[Array] | None:
        return table_gradients(x, dy) if propagate else None


class CAveTable(CAddTable):
    """The mean of a table of arrays."""

    def _forward(self, x: list[Array]) -> Array:
        y = super()._forward(x)
        return scaled(y, 1 / len(x), y)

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

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [_share_of(dy, x[0], self._may_overwrite_gradient(dy)), scaled(sum_to(dy, x[1].shape), -1)]


class CDivTable(PairLayer):
    """The first of two arrays divided by the second."""

    def _forward(self, x: list[Array]) -> Array:
        return elementwise("quotient", *x, out=result_like(x))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        above = elementwise("quotient", dy, x[1])
        below = elementwise("scaled_product", above, self._result, settings=(-1,))
        return [sum_to(above, x[0].shape), sum_to(below, x[1].shape)]


class Choosing(TableLayer):
    _choice: ClassVar[str]

    def _forward(self, x: list[Array]) -> Array:
        y = elementwise(self._choice, x[0], x[-1], out=result_like(x))
        for item in x[1:-1]:
            elementwise(self._choice, y, item, out=y)
        return y

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        gradients = []
        for item in x[:-1]:
            gradients.append(elementwise("if_chosen", item, self._result, dy))
            dy = elementwise("unless_chosen", item, self._result, dy)
        gradients.append(dy if gradients else copy(dy))
        return [sum_to(gradient, item.shape) for gradient, item in zip(gradients, x, strict=True)]


class CMaxTable(Choosing):
    """The largest of a table's arrays at each element. At a tie the first gets the gradient."""

    _choice = "greater_of"


class CMinTable(Choosing):
    """The smallest of a table's arrays at each element. At a tie the first gets the gradient."""

    _choice = "lesser_of"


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

    def _forward(self, x: list[Activity]) -> Array:
        gates, experts = x
        if gates.ndim not in (1, 2):
            raise ValueError(f"expected gates of shape ([N,] E), got {gates.shape}")
        axis = gates.ndim - 1
        if isinstance(experts, list):
            experts = stack(experts, min(axis, experts[0].ndim))
        else:
            axis = resolve_axis(experts.shape, self.dimension or gates.ndim, self.axis)
        if axis < gates.ndim - 1 or experts.shape[: gates.ndim - 1] + experts.shape[axis : axis + 1] != gates.shape:
            raise ValueError(f"expected an expert for each of the gates {gates.shape}, got {shape_of(x[1])}")
        shape = [size if i == axis or i < gates.ndim - 1 else 1 for i, size in enumerate(experts.shape)]
        self._saved = gates, experts, axis = gates.reshape(shape), experts, axis
        return sum_axis(elementwise("multiply", experts, gates), axis).squeeze(axis)

    def _backward(self, x: list[Activity], dy: Array) -> list[Activity]:
        gates, experts, axis = self._saved
        dy = np.expand_dims(dy, axis)
        of_gates = sum_to(elementwise("multiply", experts, dy), gates.shape).reshape(x[0].shape)
        of_experts = elementwise("multiply", gates, dy, out=empty_like(experts))
        return [of_gates, unstack(of_experts, axis) if isinstance(x[1], list) else of_experts]


def _share_of(dy: Array, term: Array, hand_on: bool = False) -> Array:
    """The gradient of one term of a sum. It is `dy` itself only with `hand_on`."""
    gradient = sum_to(dy, term.shape)
    return gradient if hand_on or gradient.size != dy.size else copy(gradient)
