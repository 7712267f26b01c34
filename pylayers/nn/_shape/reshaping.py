"""Layers that change an array's shape and not its values. Their output may be a view of their input."""

import math
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import empty_like
from ..._trees import map_leaves
from ..._types import Activity, Array, Shape
from ...ops._compute import contiguous, copy, reshaped
from .._core.arguments import check_dimension, flag, resolve_axis, sizes, whole
from .._core.description import as_value
from .._core.layer import as_activity
from .._core.rearranging import AlongDimension, Rearranging, new_axis

__all__ = [
    "Collapse",
    "Contiguous",
    "Flatten",
    "Identity",
    "InferReshape",
    "Reshape",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
    "View",
]


class Identity(Rearranging):
    """Passes an array or a table on unchanged."""

    def _accept(self, input: Activity) -> Activity:
        return as_activity(input)

    def _forward(self, x: Activity) -> Activity:
        return x

    def _describe(self, x: Activity) -> Activity:
        return map_leaves(as_value, x)

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        return dy


class Contiguous(Rearranging):
    """The input in C order: itself if it is so already, or else a copy. The same goes for the gradient."""

    def _forward(self, x: Array) -> Array:
        return contiguous(x)

    def _describe(self, x: Value) -> Value:
        return x.reshape(x.size).reshape(x.shape)  # flattening puts the elements in C order

    def _backward(self, x: Array, dy: Array) -> Array:
        return contiguous(dy)


class Transpose(Rearranging):
    """Swaps each pair of dimensions in turn. `axis` takes the pairs as NumPy counts.

    >>> nn.Transpose((1, 3), (2, 3)).forward(np.ones((2, 3, 4))).shape
    (4, 2, 3)
    >>> nn.Transpose(axis=[(0, -1)]).forward(np.ones((2, 3, 4))).shape
    (4, 3, 2)
    """

    def __init__(self, *pairs: Any, permutations: Any = (), axis: Any = None) -> None:
        given = [*pairs, *permutations]
        if given and axis is not None:
            raise ValueError(f"expected either dimensions or axis, got {given} and axis={axis}")
        self.permutations = [[check_dimension(one, None)[0] for one in pair] for pair in _pairs(given)]
        self.axis = None if axis is None else [[whole("axis", one) for one in pair] for pair in _pairs(axis)]
        self.numInputDims: int | None = None

    def setNumInputDims(self, numInputDims: int) -> Self:
        """Say how many dimensions one sample has. Any before those are the batch, and are not counted."""
        self.numInputDims = whole("numInputDims", numInputDims, 0)
        return self

    def _swaps(self, shape: Shape) -> list[list[int]]:
        if self.axis is not None:
            return [[resolve_axis(shape, 1, axis) for axis in pair] for pair in self.axis]
        batch = 0 if self.numInputDims is None else max(len(shape) - self.numInputDims, 0)
        return [[batch + resolve_axis(shape[batch:], one) for one in pair] for pair in self.permutations]

    def _forward(self, x: Array) -> Array:
        self._saved = self._swaps(x.shape)
        for pair in self._saved:
            x = x.swapaxes(*pair)
        return x

    def _describe(self, x: Value) -> Value:
        order = list(range(x.ndim))
        for one, other in self._swaps(x.shape):
            order[one], order[other] = order[other], order[one]
        return x.transpose(order)

    def _backward(self, x: Array, dy: Array) -> Array:
        for pair in reversed(self._saved):
            dy = dy.swapaxes(*pair)
        return dy


def _pairs(given: Any) -> Any:
    """One pair, or a sequence of them, as a sequence of them."""
    pairs = [given] if np.shape(given) == (2,) else given
    if np.shape(pairs) != (0,) and np.shape(pairs)[1:] != (2,):
        raise ValueError(f"expected pairs of dimensions, got {given}")
    return pairs


class Reshaping(Rearranging):
    """A layer that is described by the shape it gives, with the elements in the same order."""

    def _shape_for(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        return reshaped(x, self._shape_for(x.shape))

    def _describe(self, x: Value) -> Value:
        return x.reshape(self._shape_for(x.shape))

    def _backward(self, x: Array, dy: Array) -> Array:
        dx = reshaped(dy, x.shape)
        # The layer before will want the gradient in the memory order of its own output.
        return dx if x.flags.c_contiguous else copy(dx, empty_like(x))


class View(Reshaping):
    """Gives the input the shape `sizes`, in which one size may be -1. Elements left over make a batch dimension.

    A batch of one is only recognised after :meth:`setNumInputDims`.

    >>> nn.View(6).forward(np.ones((4, 2, 3))).shape
    (4, 6)
    >>> nn.View(-1).setNumInputDims(2).forward(np.ones((1, 2, 3))).shape
    (1, 6)
    """

    def __init__(self, *size: Any, sizes: Any = None) -> None:
        self.numInputDims: int | None = None
        self.resetSize(*size if sizes is None else [*size, sizes])

    def resetSize(self, *size: Any) -> Self:
        """Change the sizes."""
        checked = sizes("each size", size, -1)
        if checked.count(-1) > 1 or 0 in checked:
            raise ValueError(f"expected positive sizes and at most one -1, got {checked}")
        self.size = checked
        return self

    def setNumInputDims(self, numInputDims: int) -> Self:
        """Say how many dimensions one sample has. Any before those are the batch."""
        self.numInputDims = whole("numInputDims", numInputDims, 0)
        return self

    def _repr_arguments(self) -> str:
        return ", ".join(map(str, self.size))

    def _shape_for(self, shape: Shape) -> Shape:
        leading = 0 if self.numInputDims is None else max(len(shape) - self.numInputDims, 0)
        left_over, remainder = divmod(math.prod(shape[leading:]), abs(math.prod(self.size)))
        if remainder:
            raise ValueError(f"expected an input that divides into pieces of shape {self.size}, got {shape}")
        sample = tuple(left_over if size == -1 else size for size in self.size)
        batch = math.prod(shape[:leading]) * (1 if -1 in self.size else left_over)
        return (batch, *sample) if leading or batch != 1 else sample


class Reshape(Reshaping):
    """Gives the input, or each sample of a batch, the given sizes.

    `batchMode`, which may follow the sizes, says whether the first dimension is a batch. By default it is one if it
    is 1, or if the input has more elements than the sizes ask for.
    """

    def __init__(self, *size: Any, batchMode: bool | None = None) -> None:
        if size and (size[-1] is None or isinstance(size[-1], bool)):
            size, batchMode = size[:-1], size[-1]
        self.size = sizes("each size", size, -1)
        self.batchMode = None if batchMode is None else flag("batchMode", batchMode)
        if self.size.count(-1) > 1 or 0 in self.size:
            raise ValueError(f"expected positive sizes and at most one -1, got {self.size}")

    def _shape_for(self, shape: Shape) -> Shape:
        count, is_batch = math.prod(self.size), self.batchMode
        if is_batch is None:
            is_batch = count < 0 or math.prod(shape[1:]) == count
        batch = shape[:1] if is_batch else ()
        left_over, remainder = divmod(math.prod(shape[len(batch) :]), abs(count))
        if remainder or (count > 0 and left_over != 1):
            raise ValueError(f"expected an input or a batch with the elements of shape {self.size}, got {shape}")
        return (*batch, *(left_over if size == -1 else size for size in self.size))


class InferReshape(Reshaping):
    """Gives the input the shape `size`, in which one -1 is inferred and each 0 copies the input's size at that place.

    With `batchMode` the first dimension stays, and `size` describes one sample.
    """

    def __init__(self, size: Any, batchMode: bool = False) -> None:
        self.size, self.batchMode = sizes("each size", (size,), -1), flag("batchMode", batchMode)
        if self.size.count(-1) > 1:
            raise ValueError(f"expected at most one -1, got {self.size}")

    def _shape_for(self, shape: Shape) -> Shape:
        batch = shape[:1] if self.batchMode else ()
        if 0 in self.size[len(shape) :]:
            raise ValueError(f"expected an input with a size for each 0 in {self.size}, got {shape}")
        known = [size or shape[i] for i, size in enumerate(self.size)]
        count = math.prod(shape[len(batch) :])
        sample = [count // max(-math.prod(known), 1) if size == -1 else size for size in known]
        if math.prod(sample) != count:
            raise ValueError(f"expected an input that fits the shape {self.size}, got {shape}")
        return (*batch, *sample)


class Flatten(AlongDimension, Reshaping):
    """Merges all dimensions from `dimension` on. By default the first is a batch, and each sample becomes a vector.

    >>> nn.Flatten().forward(np.ones((8, 3, 4, 5))).shape
    (8, 60)
    >>> nn.Flatten(axis=2).forward(np.ones((8, 3, 4, 5))).shape
    (8, 3, 20)
    """

    def __init__(self, dimension: int = 2, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, default=2)

    def _shape_for(self, shape: Shape) -> Shape:
        axis = self._axis_in(shape)
        return (*shape[:axis], math.prod(shape[axis:]))


class Collapse(Reshaping):
    """Makes a vector of each sample. If the input has more than `nInputDims` dimensions, the first is a batch."""

    def __init__(self, nInputDims: int) -> None:
        self.nInputDims = whole("nInputDims", nInputDims, 0)

    def _shape_for(self, shape: Shape) -> Shape:
        return (shape[0], math.prod(shape[1:])) if len(shape) > self.nInputDims else (math.prod(shape),)


class Squeeze(AlongDimension, Reshaping):
    """Drops `dimension` if its size is 1, or without one all such dimensions, but always leaves one.

    If the input has one dimension more than `nInputDims`, the first is a batch, and stays.
    """

    def __init__(self, dimension: int | None = None, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self.dimension, self.axis = (None, None) if dimension is axis is None else check_dimension(dimension, axis)
        self.setNumInputDims(nInputDims)

    def setNumInputDims(self, nInputDims: int | None) -> Self:
        """Say how many dimensions one sample has."""
        self.nInputDims = None if nInputDims is None else whole("nInputDims", nInputDims)
        return self

    def _shape_for(self, shape: Shape) -> Shape:
        every = range(1 if self.nInputDims == len(shape) - 1 else 0, len(shape))
        axes = every if self.dimension is self.axis is None else [self._axis_in(shape)]
        return tuple(size for axis, size in enumerate(shape) if axis not in axes or size != 1) or shape[:1]


class Unsqueeze(Reshaping):
    """Inserts a dimension of size 1, which is dimension `pos` of the output.

    With `nInputDims`, the dimensions before one sample's are the batch, and are not counted.
    """

    def __init__(self, pos: int | None = None, nInputDims: int | None = None, *, axis: int | None = None) -> None:
        self.pos, self.axis = check_dimension(pos, axis)
        self.setNumInputDims(nInputDims)

    def setNumInputDims(self, nInputDims: int | None) -> Self:
        """Say how many dimensions one sample has."""
        self.nInputDims = None if nInputDims is None else whole("nInputDims", nInputDims, 0)
        return self

    def _shape_for(self, shape: Shape) -> Shape:
        batch = 0 if self.nInputDims is None or self.axis is not None else len(shape) - self.nInputDims
        if batch < 0:
            raise ValueError(f"expected an input of at least {self.nInputDims} dimensions, got {shape}")
        axis = batch + new_axis(shape[batch:], self.pos, self.axis)
        return (*shape[:axis], 1, *shape[axis:])
