"""Weights in 8 bits: the type that a layer holds in place of an array, and the arithmetic that reads it directly."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array, Shape

INT8 = np.dtype(np.int8)
_READ_ONLY = "a quantised weight cannot be changed; change the model that it came from, and quantise that"
_LARGEST_CODE = 127  # -128 is left out, so that the codes are symmetric
_BLOCK = 1 << 18  # elements that are rounded at a time, so that the temporary arrays stay in the cache

# Below these sizes, rounding the inputs and scaling the results cost more than integers save: with AVX2, 64 inputs are
# a tenth slower than in floats. They are the same for every processor, so that results do not depend on it.
_FEWEST_INPUTS, _FEWEST_OUTPUTS = 128, 64
FEWEST_WEIGHTS = 128 * 128

_READING_METHODS = {
    *("all", "any", "argmax", "argmin", "max", "mean", "min", "std", "sum", "var"),
    *("clip", "copy", "dot", "flatten", "item", "ravel", "repeat", "round", "squeeze", "take", "tolist"),
}


class QuantizedArray(NDArrayOperatorsMixin):
    """``codes * scale``, for int8 `codes` and a float `scale` with as many axes, which broadcasts to them.

    It has the shape, the type and the views of the array that it stands for, and NumPy reads it as that array.
    """

    def __init__(self, codes: Array, scale: Array) -> None:
        if not isinstance(codes, np.ndarray) or not isinstance(scale, np.ndarray):
            raise TypeError("expected a quantised weight's codes and scale to be arrays")
        if codes.dtype != INT8 or scale.dtype not in (np.float32, np.float64):
            raise TypeError(f"expected codes of int8 and a scale of floats, got {codes.dtype} and {scale.dtype}")
        if scale.ndim != codes.ndim or any(n not in (1, m) for n, m in zip(scale.shape, codes.shape, strict=True)):
            raise ValueError(f"a scale of shape {scale.shape} does not fit codes of shape {codes.shape}")
        self.codes, self.scale = codes, scale

    @classmethod
    def rounded(cls, weight: Array, axes: int = 1) -> QuantizedArray:
        """The nearest to `weight`, with a scale for each position along its first `axes`."""
        rows = weight.reshape(int(np.prod(weight.shape[:axes])), -1)
        codes, scale = np.empty(rows.shape, INT8), np.empty((len(rows), 1), weight.dtype)
        step = max(_BLOCK // rows.shape[1], 1)
        with np.errstate(all="ignore"):
            for block in (slice(start, start + step) for start in range(0, len(rows), step)):
                scale[block] = np.abs(rows[block]).max(1, keepdims=True) / _LARGEST_CODE
                # A row of zeros divides to NaN. So does one with NaN or an infinity, whose scale then spreads NaN.
                steps = np.nan_to_num(np.rint(rows[block] / scale[block]), copy=False)
                codes[block] = steps.clip(-_LARGEST_CODE, _LARGEST_CODE)
        return cls(codes.reshape(weight.shape), scale.reshape(weight.shape[:axes] + (1,) * (weight.ndim - axes)))

    shape = property(lambda self: self.codes.shape)
    ndim = property(lambda self: self.codes.ndim)
    size = property(lambda self: self.codes.size)
    dtype = property(lambda self: self.scale.dtype)
    nbytes = property(lambda self: self.codes.nbytes + self.scale.nbytes)

    @property
    def T(self) -> QuantizedArray:
        """Every forward pass asks for it, so it skips the checks, which take longer than a small product."""
        view = object.__new__(QuantizedArray)
        view.codes, view.scale = self.codes.T, self.scale.T
        return view

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape} in 8 bits>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        floats = dequantize(self.codes, self.scale)
        return floats if dtype is None else floats.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic, as in a user's layer, is on the floats."""
        if any(isinstance(target, QuantizedArray) for target in options.get("out", ())):
            raise TypeError(_READ_ONLY)
        return getattr(ufunc, method)(
            *(np.asarray(x) if isinstance(x, QuantizedArray) else x for x in inputs), **options
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """So are an array's methods. The floats are read-only, or a write to a view of them would be lost silently."""
        if name not in _READING_METHODS:
            raise AttributeError(f"a quantised weight has no attribute {name!r}; np.asarray gives its floats")
        floats = np.asarray(self)
        floats.flags.writeable = False
        return getattr(floats, name)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __getitem__(self, index: Any) -> QuantizedArray:
        return self._view(lambda array: np.asarray(array[index]))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(_READ_ONLY)

    def reshape(self, *shape: Any) -> QuantizedArray:
        return self._view(lambda array: array.reshape(*shape))

    def transpose(self, *order: Any) -> QuantizedArray:
        return self._view(lambda array: array.transpose(*order))

    def swapaxes(self, one: int, other: int) -> QuantizedArray:
        return self._view(lambda array: array.swapaxes(one, other))

    def astype(self, dtype: Any) -> QuantizedArray:
        """The same codes, standing for floats of another type."""
        return QuantizedArray(self.codes, self.scale.astype(dtype))

    def _view(self, function: Callable[[Array], Array]) -> QuantizedArray:
        scale = function(np.broadcast_to(self.scale, self.shape))
        varying = tuple(slice(None) if stride else slice(1) for stride in scale.strides)
        return QuantizedArray(function(self.codes), scale[(*varying, ...)])


def dequantize(codes: Array, scale: Array) -> Array:
    """``codes * scale``, in C order."""
    floats = empty(codes.shape, scale.dtype)
    floats[...] = codes
    return kernels[scale.itemsize].elementwise.apply("multiply", (floats, scale), (), floats)


def repays_integers(shape: Shape) -> bool:
    """Whether a product with a weight of (outputs, inputs) is faster in integers, for any number of rows."""
    outputs, inputs = shape
    is_large = inputs >= _FEWEST_INPUTS and outputs >= _FEWEST_OUTPUTS and outputs * inputs >= FEWEST_WEIGHTS
    return is_large and inputs <= kernels[4].integer_matrix.MAX_INPUTS


def multiply_quantized(x: Array, weight: QuantizedArray, bias: Array | None) -> Array:
    """``x @ weight + bias`` for a matrix in C order, with integers where those are faster."""
    kernel, codes, scale = kernels[x.itemsize], weight.codes.T, weight.scale.T
    if scale.shape != (len(codes), 1) or not repays_integers(codes.shape):
        return kernel.matrix.product(x, dequantize(codes, scale).T, None, 1, False, bias)
    y = empty((len(x), len(codes)), x.dtype)
    kernel.integer_matrix.product(x, np.ascontiguousarray(codes), np.ascontiguousarray(scale), bias, y)
    return y
