"""Checks of single numbers that a user passes."""

import math
import numbers
from typing import Any


def whole(name: str, value: Any, minimum: int | None = None) -> int:
    """`value` as an int. 3.0 will do, since Lua has no other numbers."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value).is_integer():
        raise TypeError(f"expected {name} to be a whole number, got {value!r:.60}")
    result = int(value)  # type: ignore[call-overload]
    if minimum is not None and result < minimum:
        raise ValueError(f"expected {name} of at least {minimum}, got {value}")
    return result


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected {name} to be a number, got {value!r:.60}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not 0 < number(name, value) < math.inf:
        raise ValueError(f"expected {name} to be positive and finite, got {value}")
    return float(value)
