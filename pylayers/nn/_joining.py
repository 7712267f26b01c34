"""Layers that join a table into one array, or split one array into a table. The pieces of a split are views."""

from .._kernels.arrays import empty_like
from .._types import Activity, Array
from ..ops._compute import copy, fill
from ..ops._product import as_table
from ._rearranging import AlongDimension, Rearranging, Window, along, join

__all__ = ["BifurcateSplitTable", "JoinTable", "SplitTable"]


class JoinTable(AlongDimension, Rearranging):
    """Joins the arrays of a table along a dimension. If they have more than `nInputDims`, the first is a batch.

    >>> nn.JoinTable(2).forward([np.ones((4, 2)), np.ones((4, 3))]).shape
    (4, 5)
    """

    _output_is_spare = True

    def __init__(self, dimension: int | None = None, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, nInputDims)

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)

    def _forward(self, x: list[Array]) -> Array:
        y, self._saved = join(x, self._axis_in(x[0].shape))
        return y

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [dy[window] for window in self._saved]


class Splitting(AlongDimension, Rearranging):
    """A layer that is described by the pieces into which it cuts one dimension."""

    _gradient_is_spare = True

    def _pieces(self, size: int) -> list[int] | list[slice]:
        raise NotImplementedError

    def _forward(self, x: Array) -> list[Array]:
        axis = self._axis_in(x.shape)
        self._saved = [along(axis, piece) for piece in self._pieces(x.shape[axis])]
        return [x[window] for window in self._saved]

    def _backward(self, x: Array, dy: list[Array | None]) -> Array:
        return assemble(empty_like(x), self._saved, dy)


def assemble(out: Array, windows: list[Window], pieces: list[Array | None]) -> Array:
    """Fill each window with its piece. None counts as zeros."""
    for window, piece in zip(windows, pieces, strict=True):
        fill(out[window], 0) if piece is None else copy(piece, out[window])
    return out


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
