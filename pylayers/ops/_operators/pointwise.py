"""Operators on each element. Their inputs broadcast as in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._types import Array
from .._compute import elementwise, scaled, sum_to
from .._schema import schemas
from .._sizes import broadcast, maximum, minimum
from .operator import BOOL, Gradients, Movement, Operator, Type, common_type, float_type

# For the scalar functions that are not in `pylayers.ops`: what `<name>_gradient` reads besides dy, or None if it is 0.
_GRADIENT_NEEDS: dict[str, str | None] = {
    **dict.fromkeys(["erf", "sine", "cosine", "arctangent", "clipped_line"], "input"),
    **dict.fromkeys(["floor_of", "ceiling_of", "nearest_whole", "sign_of"]),
    "reciprocal": "output",
}


class Unary(Operator):
    """A function of pyx/pointwise/scalar/ on floats: one of `pylayers.ops`, such as "relu", or of `_GRADIENT_NEEDS`."""

    function: str
    settings: tuple[float, ...] = ()

    def infer(self, x: Any) -> Type:
        return Type(x.shape, float_type(x))

    def compute(self, x: Array) -> Array:
        return elementwise(self.function, x, settings=self.settings)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        public = (schema.gradient_needs for schema in schemas() if schema.name == self.function)
        if (needs := next(public, None) or _GRADIENT_NEEDS[self.function]) is None:
            return [None]
        return [elementwise(f"{self.function}_gradient", x if needs == "input" else y, dy, settings=self.settings)]


def _divide_towards_zero(a: Array, b: Array) -> Array:
    quotient = a // b
    return (
        quotient if a.dtype == object and (quotient >= 0).all() else quotient + ((quotient < 0) & (quotient * b != a))
    )


def _whole_power(a: Array, b: Array) -> Array:
    """A negative power is rounded towards zero too."""
    return np.where(b < 0, np.where(abs(a) == 1, a ** (b % 2), 0), a ** np.maximum(b, 0))


#: For each function of `Binary`: the scalar function for floats, and NumPy's for integers and booleans.
BINARY_FUNCTIONS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "add": ("add", np.add),
    "subtract": ("subtract", np.subtract),
    "multiply": ("multiply", np.multiply),
    "divide": ("quotient", _divide_towards_zero),
    "maximum": ("greater_of", np.maximum),
    "minimum": ("lesser_of", np.minimum),
    "power": ("power_of", _whole_power),
    "modulo": ("modulo", np.mod),  # with the divisor's sign
    "remainder": ("remainder_of", lambda a, b: a - _divide_towards_zero(a, b) * b),  # with the dividend's
    "prelu": ("prelu", lambda x, slope: np.where(x > 0, x, x * slope)),
}
_OF_SIZES = {"maximum": np.frompyfunc(maximum, 2, 1), "minimum": np.frompyfunc(minimum, 2, 1)}


class Binary(Operator):
    """One of `BINARY_FUNCTIONS`, for two inputs of one type. On booleans, "minimum" is AND and "maximum" is OR."""

    folds_sizes = True
    function: str

    def infer(self, a: Any, b: Any) -> Type:
        if common_type(a, b) == BOOL and self.function not in ("minimum", "maximum"):
            raise TypeError(f"cannot {self.function} booleans")
        return Type(broadcast(a.shape, b.shape), float_type(a) if self.function == "prelu" else a.dtype)

    def compute(self, a: Array, b: Array) -> Array:
        of_floats, of_integers = BINARY_FUNCTIONS[self.function]
        if a.dtype.kind == "f":
            return elementwise(of_floats, a, b)
        if self.function in ("divide", "modulo", "remainder") and not b.all():
            raise ValueError("an integer is divided by zero")
        of_integers = _OF_SIZES.get(self.function, of_integers) if a.dtype == object else of_integers
        shape = np.broadcast_shapes(a.shape, b.shape)
        # With at least one dimension, NumPy keeps to arrays, and these wrap around without a warning.
        return of_integers(np.atleast_1d(a), np.atleast_1d(b)).astype(a.dtype, copy=False).reshape(shape)

    def gradient(self, dy: Array, y: Array, a: Array, b: Array) -> Gradients:
        match self.function:
            case "add":
                da, db = dy, dy
            case "subtract":
                da, db = dy, scaled(dy, -1)
            case "multiply":
                da, db = elementwise("multiply", dy, b), elementwise("multiply", dy, a)
            case "divide":
                da = elementwise("quotient", dy, b)
                db = elementwise("scaled_product", da, y, settings=(-1,))
            case "maximum" | "minimum":
                da, db = elementwise("if_chosen", a, y, dy), elementwise("unless_chosen", a, y, dy)
            case "power":
                da, db = elementwise("power_base_gradient", a, b, dy), elementwise("power_exponent_gradient", a, y, dy)
            case "prelu":
                da, db = elementwise("prelu_gradient", a, dy, b), elementwise("prelu_slope_gradient", a, dy)
            case _:  # y = a - n b for a whole n
                times = elementwise("quotient", elementwise("subtract", y, a), b)
                da, db = dy, elementwise("multiply", elementwise("nearest_whole", times), dy)
        return [sum_to(da, a.shape), sum_to(db, b.shape)]


class Compare(Operator):
    """NumPy's "equal", "not_equal", "less" or "less_equal"."""

    folds_sizes = True
    relation: str

    def infer(self, a: Any, b: Any) -> Type:
        common_type(a, b)
        return Type(broadcast(a.shape, b.shape), BOOL)

    def compute(self, a: Array, b: Array) -> Array:
        return np.asarray(getattr(np, self.relation)(a, b), bool)


class Where(Operator):
    folds_sizes = True

    def infer(self, condition: Any, chosen: Any, otherwise: Any) -> Type:
        if condition.dtype != BOOL:
            raise TypeError(f"expected a boolean condition, got {condition.dtype}")
        return Type(broadcast(condition.shape, chosen.shape, otherwise.shape), common_type(chosen, otherwise))

    def compute(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        return np.where(condition, chosen, otherwise)

    def gradient(self, dy: Array, y: Array, condition: Array, chosen: Array, otherwise: Array) -> Gradients:
        zero = dy.dtype.type(0)
        shares = np.where(condition, dy, zero), np.where(condition, zero, dy)
        return [None, sum_to(shares[0], chosen.shape), sum_to(shares[1], otherwise.shape)]


class Cast(Movement):
    """Floats are rounded towards zero on the way to an integer type."""

    dtype: np.dtype[Any]

    def infer(self, x: Any) -> Type:
        common_type(x)
        return Type(x.shape, self.dtype)

    def compute(self, x: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return x.astype(self.dtype)

    def gradient(self, dy: Array, y: Array, x: Array) -> Gradients:
        return [dy.astype(x.dtype) if x.dtype.kind == "f" else None]
