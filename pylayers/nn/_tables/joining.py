"""Layers that join a table into one array, or split one array into a table. The pieces of a split are views."""

from ... import _graph
from ..._graph import Value
from ..._kernels.arrays import as_real, empty_like, shape_of
from ..._types import Activity, Array, Shape
from ...ops._product import as_table
from .._core.description import as_values
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._core.rearranging import AlongDimension, Rearranging, along, assemble, join, new_axis, stack, unstack

__all__ = ["BifurcateSplitTable", "JoinTable", "Pack", "SplitTable"]


class JoinTable(AlongDimension, Rearranging):
    """Joins the arrays of a table along a dimension. If they have more than `nInputDims`, the first is a batch.

    >>> nn.JoinTable(2).forward([np.ones((4, 2)), np.ones((4, 3))]).shape
    (4, 5)
    """

    _donates = OUTPUT

    def __init__(self, dimension: int | None = None, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, nInputDims)

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)

    def _forward(self, x: list[Array]) -> Array:
        y, self._saved = join(x, self._axis_in(x[0].shape))
        return y

    def _describe(self, x: Activity) -> Value:
        parts = as_values(x)
        return _graph.concat(parts, self._axis_in(parts[0].shape))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [dy[window] for window in self._saved]


class Pack(AlongDimension, Rearranging):
    """Stacks the arrays of a table, or a single array, along a new dimension.

    As in BigDL, a negative `dimension` counts in the input, so -1 inserts before the last, unlike ``axis=-1``.
    """

    _donates = OUTPUT

    def __init__(self, dimension: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis)

    def _accept(self, input: Activity) -> Activity:
        return as_real(input) if type(shape_of(input)) is tuple else as_table(input)

    def _new_axis(self, shape: Shape) -> int:
        if self.axis is None and self.dimension < 0:
            return self._axis_in(shape)
        return new_axis(shape, self.dimension, self.axis)

    def _forward(self, x: Activity) -> Array:
        arrays = x if isinstance(x, list) else [x]
        self._saved = self._new_axis(arrays[0].shape)
        return stack(arrays, self._saved)

    def _describe(self, x: Activity) -> Value:
        parts = as_values(x if isinstance(x, list) else [x])
        return _graph.stack(parts, self._new_axis(parts[0].shape))

    def _backward(self, x: Activity, dy: Array) -> Activity:
        return unstack(dy, self._saved) if isinstance(x, list) else dy.squeeze(self._saved)


class Splitting(AlongDimension, Rearranging):
    """A layer that is described by the pieces into which it cuts one dimension."""

    _donates = GRAD_INPUT

    def _pieces(self, size: int) -> list[int] | list[slice]:
        raise NotImplementedError

    def _forward(self, x: Array) -> list[Array]:
        axis = self._axis_in(x.shape)
        self._saved = [along(axis, piece) for piece in self._pieces(x.shape[axis])]
        return [x[window] for window in self._saved]

    def _describe(self, x: Value) -> list[Value]:
        axis = self._axis_in(x.shape)
        return [x[along(axis, piece)] for piece in self._pieces(x.shape[axis])]

    def _backward(self, x: Array, dy: list[Array | None]) -> Array:
        return assemble(empty_like(x), self._saved, dy)


class SplitTable(Splitting):
    """The table of all slices along a dimension. If the input has more than `nInputDims`, the first is a batch.

    >>> nn.SplitTable(2).forward([[1.0, 2.0], [3.0, 4.0]])
    [array([1., 3.]), array([2., 4.])]
    """

    def __init__(self, dimension: int | None = None, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, nInputDims)

    def _pieces(self, size: int) -> list[int]:
        return list(range(size))


class BifurcateSplitTable(Splitting):
    """The table of the two halves of a dimension. Of an odd size, the second gets the larger part."""

    def __init__(self, dimension: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis)

    def _pieces(self, size: int) -> list[slice]:
        if size < 2:
            raise ValueError(f"expected at least 2 entries to split, got {size}")
        return [slice(size // 2), slice(size // 2, None)]
