"""Layers that take a part of an array, or reverse it. Their output is a view of their input."""

from ..._graph import Value
from ..._kernels.arrays import empty_like
from ..._types import Array
from ...ops._compute import copy, fill
from .._core.arguments import flag, whole
from .._core.ownership import GRAD_INPUT
from .._core.rearranging import AlongDimension, Rearranging, along, check_index, position_of

__all__ = ["Narrow", "Reverse", "Select"]


class Slicing(AlongDimension, Rearranging):
    """A layer that is described by the stretch of one dimension that it keeps."""

    _donates = GRAD_INPUT

    def _stretch(self, size: int) -> tuple[int, int]:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        axis = self._axis_in(x.shape)
        start, end = self._stretch(x.shape[axis])
        self._saved = axis, start, end
        return x[along(axis, slice(start, end))]

    def _describe(self, x: Value) -> Value:
        axis = self._axis_in(x.shape)
        start, end = self._stretch(x.shape[axis])
        return x.narrow(axis, start, end - start)

    def _backward(self, x: Array, dy: Array) -> Array:
        (axis, start, end), dx = self._saved, empty_like(x)
        kept = dx[along(axis, slice(start, end))]
        if 2 * kept.size < dx.size:
            fill(dx, 0)
        else:
            fill(dx[along(axis, slice(start))], 0)
            fill(dx[along(axis, slice(end, None))], 0)
        copy(dy.reshape(kept.shape), kept)
        return dx


class Narrow(Slicing):
    """Keeps `length` entries of a dimension, from `offset` on.

    A negative `length` names the last entry to keep, with -1 for the end. As in Torch7, any negative `offset` means
    all but the last `length` entries.

    >>> nn.Narrow(1, 2, -2).forward([1.0, 2.0, 3.0, 4.0, 5.0])
    array([2., 3., 4.])
    """

    def __init__(
        self,
        dimension: int | None = None,
        offset: int | None = None,
        length: int = 1,
        *,
        axis: int | None = None,
        zeroBased: bool = False,
    ) -> None:
        self._set_dimension(dimension, axis)
        self.index, self.length = check_index("offset", offset, zeroBased), whole("length", length)
        self.zeroBased = flag("zeroBased", zeroBased)

    def _stretch(self, size: int) -> tuple[int, int]:
        start = self.index - (self.index < 0 or not self.zeroBased)
        end = start + self.length if self.length >= 0 else size + self.length + 1
        if self.index < 0:
            start, end = 0, size - (end - start)
        if not 0 <= start <= end <= size:
            raise ValueError(f"expected enough entries for offset {self.index} and length {self.length}, got {size}")
        return start, end


class Select(Slicing):
    """Takes entry `index` of a dimension, and drops that dimension. A negative `index` counts from the end.

    >>> nn.Select(2, -1).forward([[1.0, 2.0], [3.0, 4.0]])
    array([2., 4.])
    """

    def __init__(
        self,
        dimension: int | None = None,
        index: int | None = None,
        *,
        axis: int | None = None,
        zeroBased: bool = False,
    ) -> None:
        self._set_dimension(dimension, axis)
        self.index, self.zeroBased = check_index("index", index, zeroBased), flag("zeroBased", zeroBased)

    def _stretch(self, size: int) -> tuple[int, int]:
        position = position_of(self.index, size, self.zeroBased, "entries")
        return position, position + 1

    def _forward(self, x: Array) -> Array:
        return super()._forward(x).squeeze(self._saved[0])

    def _describe(self, x: Value) -> Value:
        return super()._describe(x).squeeze(self._axis_in(x.shape))


class Reverse(AlongDimension, Rearranging):
    """Reverses a dimension. The output is a view, so `inplace` has nothing to save."""

    def __init__(self, dimension: int = 1, inplace: bool = False, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, default=1)
        self.inplace = flag("inplace", inplace)

    def _forward(self, x: Array) -> Array:
        self._saved = along(self._axis_in(x.shape), slice(None, None, -1))
        return x[self._saved]

    def _describe(self, x: Value) -> Value:
        return x.flip(self._axis_in(x.shape))

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy[self._saved]
