"""Layers that convert between types, and between named orders of dimensions."""

import math
from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._types import Activity, Array, Shape
from ...ops._compute import copy, reshaped
from .._core.arguments import flag
from .._core.description import as_value
from .._core.rearranging import Rearranging

__all__ = ["Convert", "Copy"]


_TORCH_TYPES = {"": "f4", "Float": "f4", "Half": "f4", "Double": "f8"}
_TORCH_TYPES |= {"Byte": "u1", "Char": "i1", "Short": "i2", "Int": "i4", "Long": "i8"}


def type_name(given: Any) -> str | None:
    """NumPy's name for one of its own types, or for a Torch7 tensor type such as ``"torch.FloatTensor"``."""
    if isinstance(given, str) and given.startswith("torch."):
        given = _TORCH_TYPES.get(given.removeprefix("torch.").removeprefix("Cuda").removesuffix("Tensor"), given)
    if given is not None and np.dtype(given).kind not in "iu" and np.dtype(given) not in (np.float32, np.float64):
        raise TypeError(f"expected float32, float64 or an integer type, got {given!r}")
    return None if given is None else np.dtype(given).name


class Copy(Rearranging):
    """Converts to `outputType`, and the gradient back to the type of the input.

    Types are NumPy's, or Torch7's names such as ``"torch.FloatTensor"``. An array of the right type is passed on,
    unless `forceCopy`. :meth:`~Module.float` and :meth:`~Module.double` change a float `outputType`, unless `dontCast`.
    """

    def __init__(
        self, inputType: Any = None, outputType: Any = None, forceCopy: bool = False, dontCast: bool = False
    ) -> None:
        self.inputType, self.outputType = type_name(inputType), type_name(outputType)
        self.forceCopy, self.dontCast = flag("forceCopy", forceCopy), flag("dontCast", dontCast)
        if self.outputType in ("float32", "float64") and not dontCast:
            self._dtype = np.dtype(self.outputType)

    def _accept(self, input: Activity) -> Array:
        is_whole = type(input) is np.ndarray and input.dtype.kind in "iu"
        return input if is_whole and self.outputType else as_real(input)

    def _converted(self, array: Array, dtype: Any) -> Array:
        if array.dtype == dtype and array.dtype.kind == "f":
            return copy(array) if self.forceCopy else array
        return array.astype(dtype)

    def _forward(self, x: Array) -> Array:
        return self._converted(x, (self.outputType or x.dtype) if self._dtype is None else self._dtype)

    def _describe(self, x: Activity) -> Value:
        x = x if as_value(x).dtype.kind in "iu" and self.outputType else x.real()
        return x.astype((self.outputType or x.dtype) if self._dtype is None else self._dtype)

    def _backward(self, x: Array, dy: Array) -> Array:
        return self._converted(dy, x.dtype if x.dtype.kind == "f" else dy.dtype)


class Convert(Rearranging):
    """Rearranges dimensions that are named by letters, of which ``b`` is the batch.

    `outputShape` is a permutation of `inputShape`; or ``"bf"``, which makes a vector of each sample; or ``"bt"`` from
    ``"b"``, or ``"b"`` from either of those. A shape without ``b`` has it first, and the input may lack it. With no
    shapes, the layer only turns its input into floats.

    >>> nn.Convert("bchw", "bhwc").forward(np.ones((8, 3, 4, 5))).shape
    (8, 4, 5, 3)
    >>> nn.Convert("chw", "f").forward(np.ones((3, 4, 5))).shape
    (60,)
    """

    def __init__(self, inputShape: str | None = None, outputShape: str | None = None) -> None:
        given = [inputShape or "b*", outputShape or inputShape or "b*"]
        source, target = self.inputShape, self.outputShape = [name if "b" in name else f"b{name}" for name in given]
        special = target == "bf" or {source, target} == {"b", "bt"} or (target == "b" and source in ("bf", "fb", "tb"))
        known = sorted(source) == sorted(target) or (special and "*" not in source)
        if not known or len(set(source)) < len(source):
            raise ValueError(f"cannot convert the shape {source!r} to {target!r}")

    def _arrangement(self, x: Array | Value) -> tuple[list[int], Shape]:
        """The order to put the axes in, and the shape to give the result."""
        source, target = self.inputShape, self.outputShape
        if source == "b*":
            source = target = "".join(map(chr, range(x.ndim)))
        elif x.ndim == len(source) - 1:
            source, target = source.replace("b", ""), target.replace("b", "")
        elif x.ndim != len(source):
            raise ValueError(f"expected an input of shape {source!r}, got {x.shape}")
        if sorted(source) == sorted(target):
            order = list(map(source.index, target))
            shape = [x.shape[axis] for axis in order]
        else:
            order, batch = list(range(x.ndim)), "b" in source
            if batch:  # a swap, as in Torch7, and not a rotation
                order[0], order[source.index("b")] = source.index("b"), 0
            shape = [x.shape[axis] for axis in order]
            shape[batch:] = [math.prod(shape[batch:])]
            if len(target) == batch and shape.pop() != 1:
                raise ValueError(f"expected one value for each sample, got shape {x.shape}")
        return order, tuple(shape)

    def _forward(self, x: Array) -> Array:
        order, shape = self._arrangement(x)
        self._saved = order
        return reshaped(x.transpose(order), shape)

    def _describe(self, x: Value) -> Value:
        order, shape = self._arrangement(x)
        return x.transpose(order).reshape(shape)

    def _backward(self, x: Array, dy: Array) -> Array:
        return reshaped(dy, x.transpose(self._saved).shape).transpose(np.argsort(self._saved))
