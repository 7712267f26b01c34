"""Operators that must really run before the rest of a graph is known. A program is cut at each of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._trees import leaves
from ..._types import Array
from .._random import normal, uniform
from .._sizes import Dimensions
from .operator import Operator


def is_tensor(value: Any) -> bool:
    """Whether operators can take it as it is. Anything else passes through a graph as an opaque object."""
    if type(value) is not np.ndarray or not (value.flags.aligned and value.dtype.isnative):
        return False
    return value.dtype.kind in "iub" or value.dtype in (np.float32, np.float64)


def form_of(result: Any) -> Any:
    """The structure of a tensor or a table, with ranks and types but no sizes."""
    if isinstance(result, dict):
        return type(result), *((key, form_of(item)) for key, item in result.items())
    if isinstance(result, (list, tuple)):
        return type(result), *map(form_of, result)
    return (result.dtype, result.ndim) if is_tensor(result) else (object,)


def sizes_of(result: Any) -> tuple[int, ...]:
    return tuple([size for leaf in leaves(result) if is_tensor(leaf) for size in leaf.shape])


class Dynamic(Operator):
    """`compute` gives a tensor or a table. What follows holds for results of one `form`, whatever their `numbers`."""

    is_dynamic = True

    def form(self, result: Any) -> Any:
        return form_of(result)

    def numbers(self, result: Any) -> tuple[int, ...]:
        """Each becomes a symbol."""
        return sizes_of(result)


class ReadIntegers(Dynamic):
    """Turns the elements of a small tensor into symbols, for use as sizes or to choose a branch."""

    def compute(self, x: Array) -> Array:
        return x

    def form(self, result: Array) -> Any:
        return result.shape

    def numbers(self, result: Array) -> tuple[int, ...]:
        return tuple(map(int, result.flat))


class ReadConstant(Dynamic):
    """Makes what follows hold for these very elements alone."""

    def compute(self, x: Array) -> Array:
        return x

    def form(self, result: Array) -> Any:
        return result.shape, result.tobytes()

    def numbers(self, result: Array) -> tuple[int, ...]:
        return ()


class Random(Dynamic):
    """A "normal" distribution, whose `settings` are its mean and deviation, or a "uniform" one between the two.

    It has no inputs. Being dynamic, it draws once in each call, also where that call goes on to try another graph.
    """

    distribution: str
    shape: Dimensions
    dtype: np.dtype[Any]
    settings: tuple[float, ...]

    def compute(self) -> Array:
        return (normal if self.distribution == "normal" else uniform)(self.shape, self.dtype, *self.settings)
