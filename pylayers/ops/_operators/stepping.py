"""For the operators whose only kernel is a step of pyx/runtime/: how to run one outside a Predictor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._kernels import program, tensors
from ..._types import Array, Shape
from .operator import INT64


def run_step(make: Callable[..., program.Step], *arguments: Any) -> None:
    """Make a step with a tensor for each array among the `arguments`, and run it."""
    step = make(*(tensors.like(given) if isinstance(given, np.ndarray) else given for given in arguments))
    program.Program([step], arguments, 0, 0).run([])


def number_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What the steps of ordered_steps.pxi compute `dtype` in."""
    return dtype if dtype.kind == "f" else INT64


def as_numbers(x: Array) -> Array:
    """`x` as those steps take it."""
    return np.require(x, number_type(x.dtype), ["C", "A"])


def sides_around(shape: Shape, axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
