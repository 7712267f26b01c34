"""The forms of the operators on each element."""

import math
from collections.abc import Callable

import numpy as np

from ....ops import _operators as op
from .writer import Tensor, Writer, writes


def _softplus(x: Tensor) -> Tensor:
    """In a form that overflows in no runtime."""
    return x.op("Relu") + x.op("Abs").op("Neg").op("Softplus")


def _gelu_tanh(x: Tensor) -> Tensor:
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1)


def _plain(kind: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.op(kind)


#: For each scalar function of one operand: its form, from that operand and the function's settings.
UNARY: dict[str, Callable[..., Tensor]] = {
    **{name: _plain(name.title()) for name in ("abs", "erf", "exp", "log", "reciprocal", "relu", "sigmoid")},
    "arctangent": _plain("Atan"),
    "binary_threshold": lambda x, limit: x.op("Greater", limit).op("Where", 1, 0),
    "ceiling_of": _plain("Ceil"),
    "clipped_line": lambda x, slope, intercept: x.op("HardSigmoid", alpha=slope, beta=intercept),
    "cosine": _plain("Cos"),
    "elu": lambda x, alpha: x.op("Elu", alpha=alpha),
    "floor_of": _plain("Floor"),
    "gelu": lambda x: x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5,
    "gelu_tanh": _gelu_tanh,
    "hard_shrink": lambda x, limit: x.op("Shrink", lambd=limit),
    "hard_sigmoid": _plain("HardSigmoid"),
    "hard_swish": _plain("HardSwish"),
    "hard_tanh": lambda x, low, high: x.op("Clip", low, high),
    "leaky_relu": lambda x, slope: x.op("LeakyRelu", alpha=slope),
    "log_sigmoid": lambda x: _softplus(x.op("Neg")).op("Neg"),
    "mish": lambda x: x * _softplus(x).op("Tanh"),
    "nearest_whole": _plain("Round"),
    "sign_of": _plain("Sign"),
    "silu": lambda x: x * x.op("Sigmoid"),
    "sine": _plain("Sin"),
    "soft_shrink": lambda x, limit: x.op("Shrink", lambd=limit, bias=limit),
    "soft_sign": _plain("Softsign"),
    "softplus": lambda x, beta: _softplus(x) if beta == 1 else _softplus(x * beta) / beta,
    "sqrt": _plain("Sqrt"),
    "square": lambda x: x * x,
    "tanh": _plain("Tanh"),
    "tanh_shrink": lambda x: x - x.op("Tanh"),
    "threshold": lambda x, limit, value: x.op("LessOrEqual", limit).op("Where", value, x),
}
_BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "prelu": "PRelu"}
_EXTREMES = {"maximum": ("Max", "Or"), "minimum": ("Min", "And")}  # of numbers, and of booleans


@writes(op.Unary)
def _unary(writer: Writer, operator: op.Unary, x: Tensor) -> Tensor:
    if operator.function not in UNARY:
        raise ValueError(f"the function {operator.function} has no ONNX form")
    return UNARY[operator.function](x, *map(float, operator.settings))


@writes(op.Binary)
def _binary(writer: Writer, operator: op.Binary, a: Tensor, b: Tensor) -> Tensor:
    match operator.function:
        case "maximum" | "minimum":
            of_numbers, of_booleans = _EXTREMES[operator.function]
            return a.op(of_booleans if a.dtype == bool else of_numbers, b)
        case "remainder":
            return a.op("Mod", b, fmod=1)
        case "modulo":  # which Mod offers for integers alone
            return a - (a / b).op("Floor") * b if a.dtype.kind == "f" else a.op("Mod", b)
    return a.op(_BINARY[operator.function], b)


@writes(op.Compare)
def _compare(writer: Writer, operator: op.Compare, a: Tensor, b: Tensor) -> Tensor:
    if operator.relation in ("equal", "not_equal"):
        return a.op("Equal", b) if operator.relation == "equal" else a.op("Equal", b).op("Not")
    if a.dtype == bool:
        a, b = a.cast(np.int32), b.cast(np.int32)
    return a.op("Less" if operator.relation == "less" else "LessOrEqual", b)


@writes(op.Where)
def _where(writer: Writer, operator: op.Where, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    if chosen.dtype == bool:  # ONNX Runtime has no Where for these
        return condition.op("And", chosen).op("Or", condition.op("Not").op("And", otherwise))
    return condition.op("Where", chosen, otherwise)


@writes(op.Cast)
def _cast(writer: Writer, operator: op.Cast, x: Tensor) -> Tensor:
    return x.cast(operator.dtype)
