"""Layers that change an array's shape and not its values. Their output may be a view of their input."""

import math
from typing import Any, Self

from .._kernels.arrays import empty_like
from .._types import Activity, Array, Shape
from ..ops._compute import copy, reshaped
from ._arguments import sizes, whole
from ._layer import Layer, as_activity

__all__ = ["Identity", "Reshape", "View"]


class Identity(Layer):
    """Passes an array or a table on unchanged."""

    def _accept(self, input: Activity) -> Activity:
        return as_activity(input)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        # Indices have no gradient.
        return None if gradOutput is None else super()._accept_gradient(gradOutput, x)

    def _forward(self, x: Activity) -> Activity:
        return x

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        return dy


class Reshaping(Layer):
    """A layer that is described by the shape it gives, with the elements in the same order."""

    def _shape_for(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        return reshaped(x, self._shape_for(x.shape))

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

    def _describe(self) -> str:
        return ", ".join(map(str, self.size))

    def _shape_for(self, shape: Shape) -> Shape:
        leading = 0 if self.numInputDims is None else max(len(shape) - self.numInputDims, 0)
        left_over, remainder = divmod(math.prod(shape[leading:]), abs(math.prod(self.size)))
        if remainder:
            raise ValueError(f"expected an input that divides into pieces of shape {self.size}, got {shape}")
        sample = tuple(left_over if size == -1 else size for size in self.size)
        batch = math.prod(shape[:leading]) * (1 if -1 in self.size else left_over)
        return (batch, *sample) if batch != 1 or leading else sample


class Reshape(Reshaping):
    """Gives the input, or each sample of a batch, the given sizes.

    `batchMode`, which may follow the sizes, says whether the first dimension is a batch. By default it is one if it
    is 1, or if the input has more elements than the sizes ask for.
    """

    def __init__(self, *size: Any, batchMode: bool | None = None) -> None:
        if size and (size[-1] is None or isinstance(size[-1], bool)):
            size, batchMode = size[:-1], size[-1]
        self.size, self.batchMode = sizes("each size", size, -1), batchMode
        if self.size.count(-1) > 1 or 0 in self.size:
            raise ValueError(f"expected positive sizes and at most one -1, got {self.size}")

    def _shape_for(self, shape: Shape) -> Shape:
        count, is_batch = math.prod(self.size), self.batchMode
        if is_batch is None:
            is_batch = math.prod(shape) != count or shape[:1] == (1,)
        batch = shape[:1] if is_batch else ()
        left_over, remainder = divmod(math.prod(shape[len(batch) :]), abs(count))
        if remainder or (count > 0 and left_over != 1):
            raise ValueError(f"expected an input or a batch with the elements of shape {self.size}, got {shape}")
        return (*batch, *(left_over if size == -1 else size for size in self.size))
