"""Arithmetic, comparisons and logic on each element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce

from ...ops import _operators as op
from ...ops._operators.operator import float_type
from ..value import Value
from .table import Context, Number, defines, one_of, single

_FAR = 2.0**30  # 1 is lost beside its square, also in float64


def define_unary(name: str, function: Callable[[Value], Value]) -> None:
    @defines(name)
    def unary(context: Context, x: Value) -> Value:
        return function(x)


def _define_binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    @defines(name)
    def binary(context: Context, a: Value, b: Value) -> Value:
        return function(a, b)


def _define_variadic(name: str, function: Callable[[Value, Value], Value]) -> None:
    @defines(name)
    def variadic(context: Context, first: Value, *others: Value) -> Value:
        return reduce(function, others, first)


def _boolean(x: Value) -> Value:
    if x.dtype != op.BOOL:
        raise TypeError(f"expected booleans, got {x.dtype}")
    return x


def _negative(x: Value) -> Value:
    return -x if x.dtype.kind == "f" else 0 - x


def absolute(x: Value) -> Value:
    return x.apply("abs") if x.dtype.kind == "f" else x if x.dtype.kind == "u" else x.maximum(0 - x)


def _sign(x: Value) -> Value:
    return x.apply("sign_of") if x.dtype.kind == "f" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _cosh(x: Value) -> Value:
    """Of half of `x`, so that nothing overflows before the result does."""
    half = (x * 0.5).apply("exp")
    return half * (half * 0.5) + (0.5 / half) / half


def _tangent_of_half_arccosine(x: Value) -> Value:
    return ((1 - x) / (1 + x)).apply("sqrt")


def _log1p(x: Value) -> Value:
    """The second term makes up for the rounding of 1 + x."""
    rounded = x + 1
    return rounded.apply("log") + (x.apply("abs") < 0.5).where((x - (rounded - 1)) / rounded, 0)


def _expm1(x: Value) -> Value:
    return (x * 0.5).apply("tanh") * (x.apply("exp") + 1)


def _acosh(x: Value) -> Value:
    return _asinh(((x - 1) * 0.5).apply("sqrt")) * 2


def _asinh(x: Value) -> Value:
    """Beyond `_FAR`, where squares might overflow, it grows as the logarithm does."""
    sign = (x < 0).where(x.graph.as_value(-1, x.dtype), 1)
    near = (x * sign).minimum(_FAR)
    square = near.apply("square")
    return (_log1p(near + square / ((square + 1).apply("sqrt") + 1)) + (x * sign / _FAR).maximum(1).apply("log")) * sign


for _name, _function in {
    "Atan": "arctangent", "Ceil": "ceiling_of", "Cos": "cosine", "Erf": "erf", "Exp": "exp", "Floor": "floor_of",
    "Log": "log", "Reciprocal": "reciprocal", "Round": "nearest_whole", "Sin": "sine", "Sqrt": "sqrt",
}.items():  # fmt: skip
    define_unary(_name, op.Unary(_function))
define_unary("Abs", absolute)
define_unary("Acos", lambda x: _tangent_of_half_arccosine(x).apply("arctangent") * 2)
define_unary("Acosh", _acosh)
define_unary("Asinh", _asinh)
define_unary("Atanh", lambda x: (_log1p(x) - _log1p(-x)) * 0.5)
define_unary("Asin", lambda x: (x / ((1 - x) * (1 + x)).apply("sqrt")).apply("arctangent"))
define_unary("Cosh", _cosh)
define_unary("Expm1", _expm1)
define_unary("Log1p", _log1p)
define_unary("Identity", lambda x: x)
define_unary("IsNaN", lambda x: x.not_equal(x))
define_unary("Neg", _negative)
define_unary("Not", lambda x: ~_boolean(x))
define_unary("Sign", _sign)
define_unary("Sinh", lambda x: x.apply("tanh") * _cosh(x))
define_unary("Tan", lambda x: x.apply("sine") / x.apply("cosine"))

_define_binary("Add", operator.add)
_define_binary("Sub", operator.sub)
_define_binary("Mul", operator.mul)
_define_binary("Div", operator.truediv)
_define_binary("Equal", Value.equal)
_define_binary("Less", operator.lt)
_define_binary("LessOrEqual", operator.le)
_define_binary("Greater", operator.gt)
_define_binary("GreaterOrEqual", operator.ge)
_define_binary("And", lambda a, b: _boolean(a) & b)
_define_binary("Or", lambda a, b: _boolean(a) | b)
_define_binary("Xor", lambda a, b: _boolean(a).not_equal(b))

_define_variadic("Sum", operator.add)
_define_variadic("Max", Value.maximum)
_define_variadic("Min", Value.minimum)


@defines("Mean")
def _mean(context: Context, first: Value, *others: Value) -> Value:
    return reduce(operator.add, others, first) / (1 + len(others))


@defines("Mod")
def _mod(context: Context, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return op.Binary(one_of("fmod", fmod, {0: "modulo", 1: "remainder"}))(a, b)


@defines("Pow")
def _pow(context: Context, x: Value, exponent: Value) -> Value:
    if x.dtype.kind != "f":
        common = op.FLOAT64 if exponent.dtype.kind == "f" else op.INT64
        return (x.astype(common) ** exponent.astype(common)).astype(x.dtype)
    # The general power is many times slower than these, which norms and GELU are spelt with.
    match context.known(exponent) if exponent.ndim <= x.ndim else None:
        case 0.5:
            return x.apply("sqrt")
        case 2:
            return x.apply("square")
        case 3:
            return x.apply("square") * x
    return x ** exponent.astype(x.dtype)


@defines("Clip")
def _clip(context: Context, x: Value, min: Number = None, max: Number = None) -> Value:
    low, high = context.known(min, -math.inf), context.known(max, math.inf)
    if x.dtype.kind == "f" and low is not None and high is not None and low < high:
        return x.apply("hard_tanh", low, high)
    for bound, function in (min, Value.maximum), (max, Value.minimum):
        if bound is not None:
            x = function(x, single(bound) if isinstance(bound, Value) else bound)
    return x


@defines("IsInf")
def _is_inf(context: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    float_type(x)
    if detect_negative and detect_positive:
        return absolute(x).equal(math.inf)
    return x.equal(-math.inf if detect_negative else math.inf if detect_positive else math.nan)


@defines("Where")
def _where(context: Context, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return condition.where(chosen, otherwise)


@defines("Cast")
def _cast(context: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """A cast to float16 or bfloat16 gives float32, without rounding."""
    return x.astype(context.dtype(to))


@defines("CastLike")
def _cast_like(context: Context, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return x.astype(like.dtype)
