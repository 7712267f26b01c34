"""Operators on 8-bit integers that stand for ``(integer - zero point) * scale``.

Scales and zero points broadcast to the tensor that they belong to, and have no axes if they are single numbers. A zero
point may be None. Products are exact, since float64 holds every sum that int32 does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..ops import _operators as op
from ..ops._operators.operator import float_type
from ..ops._quantized import FEWEST_WEIGHTS
from ..ops._sizes import Dimension
from .composite import Composite
from .value import Value

INT8, UINT8, INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)


def _centred(x: Value, zero: Value | None, dtype: np.dtype[Any]) -> Value:
    return x.astype(dtype) if zero is None else x.astype(dtype) - zero.astype(dtype)


def saturated(steps: Value, zero: Value | None, dtype: np.dtype[Any]) -> Value:
    """The integers that lie nearest to so many `steps` from the zero point."""
    whole = steps.apply("nearest_whole")
    whole = whole if zero is None else whole + zero.astype(steps.dtype)
    return whole.apply("hard_tanh", np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def _check_zero_point(dtype: np.dtype[Any], zero: Any) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"expected integers, got {dtype}")
    if zero is not None and zero.dtype != dtype:
        raise TypeError(f"expected a zero point of {dtype}, got {zero.dtype}")


class QuantizeLinear(Composite):
    dtype: np.dtype[Any]

    def infer(self, x: Any, scale: Any, zero: Any) -> op.Type:
        float_type(x, scale)
        _check_zero_point(self.dtype, zero)
        return op.Type(x.shape, self.dtype)

    def expand(self, x: Value, scale: Value, zero: Value | None) -> Value:
        return saturated(x / scale, zero, self.dtype)


class DequantizeLinear(Composite):
    def infer(self, x: Any, scale: Any, zero: Any) -> op.Type:
        _check_zero_point(x.dtype, zero)
        return op.Type(x.shape, float_type(scale))

    def expand(self, x: Value, scale: Value, zero: Value | None) -> Value:
        return _centred(x, zero, scale.dtype) * scale

    def may_fold(self, x: Any, *others: Any) -> bool:
        return x.dtype.itemsize > 1 or x.size < FEWEST_WEIGHTS  # a large weight stays in 8 bits


class DynamicQuantizeLinear(Composite):
    """To uint8, over a range that takes in 0 and every element. The scale and the zero point are results too."""

    def infer(self, x: Any) -> list[op.Type]:
        return [op.Type(x.shape, UINT8), op.Type((), float_type(x)), op.Type((), UINT8)]

    def expand(self, x: Value) -> list[Value]:
        lowest, highest = x.reduce("min").minimum(0), x.reduce("max").maximum(0)
        scale = highest.equal(lowest).where(1, (highest - lowest) / 255)
        zero = saturated(-lowest / scale, None, UINT8)
        return [saturated(x / scale, zero, UINT8), scale, zero]


class MatMulInteger(Composite):
    """``(a - a_zero) @ (b - b_zero)`` as int32, for inputs of at least two axes."""

    def infer(self, a: Any, b: Any, a_zero: Any, b_zero: Any) -> op.Type:
        return op.Type(op.MatMul().infer(*_as_floats(a, b, a_zero, b_zero)).shape, INT32)

    def expand(self, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
        return (_centred(a, a_zero, op.FLOAT64) @ _centred(b, b_zero, op.FLOAT64)).astype(INT32)

    def flops(self, y: Any, a: Any, *others: Any) -> Dimension:
        return 2 * math.prod(y.shape) * a.shape[-1]


class ConvInteger(Composite):
    """The `convolution` of ``x - x_zero`` with ``weight - weight_zero``, as int32."""

    convolution: op.Conv

    def infer(self, x: Any, weight: Any, x_zero: Any, weight_zero: Any) -> op.Type:
        x, weight = _as_floats(x, weight, x_zero, weight_zero)
        return op.Type(self.convolution.infer(x, weight, None).shape, INT32)

    def expand(self, x: Value, weight: Value, x_zero: Value | None, weight_zero: Value | None) -> Value:
        y = self.convolution(_centred(x, x_zero, op.FLOAT64), _centred(weight, weight_zero, op.FLOAT64), None)
        return y.apply("nearest_whole").astype(INT32)  # Winograd's method goes through fractions

    def flops(self, y: Any, x: Any, weight: Any, *zeros: Any) -> Dimension:
        return self.convolution.flops(y, x, weight, None)


def _as_floats(a: Any, b: Any, a_zero: Any, b_zero: Any) -> tuple[op.Type, op.Type]:
    """The types that the factors of a product are widened to."""
    for factor, zero in (a, a_zero), (b, b_zero):
        if factor.dtype not in (INT8, UINT8):
            raise TypeError(f"expected int8 or uint8, got {factor.dtype}")
        _check_zero_point(factor.dtype, zero)
    return op.Type(a.shape, op.FLOAT64), op.Type(b.shape, op.FLOAT64)
