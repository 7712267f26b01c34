"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...ops import _operators as op
from ..value import Value
from .arithmetic import define_unary
from .table import Context, defines, fitting, one_of

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}

define_unary("HardSwish", op.Unary("hard_swish"))
define_unary("Mish", op.Unary("mish"))
define_unary("Sigmoid", op.Unary("sigmoid"))
define_unary("Softplus", op.Unary("softplus", (1.0,)))
define_unary("Softsign", op.Unary("soft_sign"))
define_unary("Tanh", op.Unary("tanh"))


@defines("Relu")
def _relu(context: Context, x: Value) -> Value:
    return x.apply("relu") if x.dtype.kind == "f" else x.maximum(0)


@defines("LeakyRelu")
def _leaky_relu(context: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return x.apply("leaky_relu", alpha)


@defines("PRelu")
def _prelu(context: Context, x: Value, slope: Value) -> Value:
    return _relu(context, x) + fitting("the slope", slope, x.shape) * x.minimum(0)


@defines("ThresholdedRelu")
def _thresholded_relu(context: Context, x: Value, *, alpha: float = 1) -> Value:
    return x.apply("threshold", alpha, 0)


@defines("Elu")
def _elu(context: Context, x: Value, *, alpha: float = 1) -> Value:
    if alpha >= 0:
        return x.apply("elu", alpha)
    return (x > 0).where(x, x.apply("elu", 1) * alpha)  # the kernel's gradient tells the sides apart by the result


@defines("Selu")
def _selu(context: Context, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Value:
    return _elu(context, x, alpha=alpha) * gamma


@defines("Celu")
def _celu(context: Context, x: Value, *, alpha: float = 1) -> Value:
    """For a positive ``alpha``."""
    if not alpha > 0:
        raise ValueError(f"expected alpha above 0, got {alpha}")
    return (x / alpha).apply("elu", 1) * alpha


@defines("HardSigmoid")
def _hard_sigmoid(context: Context, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.apply("clipped_line", alpha, beta)


@defines("Shrink")
def _shrink(context: Context, x: Value, *, bias: float = 0, lambd: float = 0.5) -> Value:
    real = x.real(None if x.dtype.kind == "f" else op.FLOAT64)
    return (real < -lambd).where(real + bias, (real > lambd).where(real - bias, 0)).astype(x.dtype)


@defines("Gelu")
def _gelu(context: Context, x: Value, *, approximate: str = "none") -> Value:
    return x.apply(one_of("approximate", approximate, _GELUS))


@defines("Swish")
def _swish(context: Context, x: Value, *, alpha: float = 1) -> Value:
    return x.apply("silu") if alpha == 1 else x * (x * alpha).apply("sigmoid")


@defines("GeGLU")
def _geglu(context: Context, gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return _gelu(context, gate, approximate=approximate) * x


@defines("SwiGLU")
def _swiglu(context: Context, gate: Value, x: Value, *, alpha: float = 1) -> Value:
    return _swish(context, gate, alpha=alpha) * x


def define_along_axis(name: str, function: Callable[[Value, int], Value]) -> None:
    @defines(name)
    def along_axis(context: Context, x: Value, *, axis: int | None = None) -> Value:
        if context.opset >= 13:
            return function(x, x.axis(-1 if axis is None else axis))
        first = x.axis(1 if axis is None else axis)  # of the axes that count as one
        return function(x.reshape(*x.shape[:first], math.prod(x.shape[first:])), first).reshape(x.shape)


define_along_axis("Softmax", Value.softmax)
define_along_axis("LogSoftmax", lambda x, axis: x.softmax(axis, logarithm=True))
