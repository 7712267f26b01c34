"""Checks of single numbers and options that a user passes."""

import math
import numbers
import sys
import warnings
from typing import Any

import numpy as np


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


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Anything but a bool, None, 0 or 1 was probably meant for another argument, so it warns."""
    if value is not None and not (isinstance(value, (numbers.Integral, np.bool_)) and value in (0, 1)):
        warn(f"expected {name} to be True or False, got {value!r:.60}, which counts as {bool(value)}")
    return bool(value)


def warn(message: str) -> None:
    """A UserWarning that points at the user's own line, however deep in pylayers it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "pylayers":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
