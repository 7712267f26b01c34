"""The element-wise product of a table, and the rules by which any table is converted and broadcast."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._kernels.arrays import as_real, empty, empty_like, is_dense, is_uniform
from .._runtime.dispatch import kernels
from .._types import Array, Shape
from ._compute import copy, dense, laid_out_like, sum_to
from ._schema import Schema, check_out, register, result_type


def as_table(table: Any) -> list[Array]:
    """The items as arrays of one type. Scalars have a say in that type only if there is nothing else."""
    if is_uniform(table):
        return list(table)
    if not isinstance(table, (list, tuple)) or not table:
        found = "an empty one" if isinstance(table, (list, tuple)) else type(table).__name__
        raise (ValueError if found == "an empty one" else TypeError)(f"expected a table of arrays, got {found}")
    arrays = [as_real(item) for item in table]
    dtype = arrays[0].dtype
    for array in arrays:
        if array.dtype is not dtype:
            given = [np.asarray(item) for item in table]
            dtype = result_type([item.dtype for item in given if item.ndim] or [item.dtype for item in given])
            return [as_real(item, dtype) for item in given]
    return arrays


def refuse_column_with_vector(shapes: Sequence[Shape]) -> None:
    """The sizes may be symbols, which hashing would fix, so this searches a list."""
    vectors = [shape for shape in shapes if len(shape) == 1]
    for shape in shapes:
        if vectors and len(shape) == 2 and shape[1] == 1 < shape[0] and shape[:1] in vectors:
            raise ValueError(f"shapes {shape} and {shape[:1]} would broadcast to a square; reshape one of them")


def broadcast_shape(*shapes: Shape) -> Shape:
    """As NumPy, except that (N, 1) with (N,) is refused: it is far more often a mistake than meant as a square."""
    if len(set(shapes)) == 1:
        return shapes[0]
    refuse_column_with_vector(shapes)
    result: Shape = ()
    for shape in shapes:
        try:
            result = np.broadcast_shapes(result, shape)
        except ValueError:
            raise ValueError(f"expected shapes that broadcast together, got {result} and {shape}") from None
    return result


def result_like(arrays: Sequence[Array]) -> Array:
    """An uninitialised array for the table's result, in the memory order of its first item of full size."""
    if is_uniform(arrays):
        return empty_like(arrays[0])
    shape = broadcast_shape(*[array.shape for array in arrays])
    for array in arrays:
        if array.shape == shape:
            return empty_like(array)
    return empty(shape, arrays[0].dtype)


def _split(arrays: list[Array], like: Array) -> tuple[list[Array], list[float]]:
    """The kernel's factors, laid out as `like`, and the scalars. In a table of only scalars, they are the factors."""
    if not like.ndim:
        return arrays, []
    return [laid_out_like(array, like) for array in arrays if array.ndim], [float(a) for a in arrays if not a.ndim]


def multiply_table(arrays: list[Array], out: Array | None = None) -> Array:
    if is_uniform(arrays, out):
        return kernels[arrays[0].itemsize].multiply_table.forward(arrays, 1.0, out)
    out = result_like(arrays) if out is None else out
    factors, scalars = _split(arrays, out)
    return kernels[out.itemsize].multiply_table.forward(factors, math.prod(scalars), out)


def table_gradients(arrays: list[Array], dy: Array) -> list[Array]:
    if is_uniform(arrays, dy):
        return kernels[dy.itemsize].multiply_table.backward(arrays, 1.0, dy, False)[0]
    # Follow the factors' layout, so that at most dy is copied.
    dy = laid_out_like(dy, arrays[0]) if arrays[0].shape == dy.shape and is_dense(arrays[0]) else dense(dy)
    factors, scalars = _split(arrays, dy)
    gradients, slope = kernels[dy.itemsize].multiply_table.backward(factors, math.prod(scalars), dy, bool(scalars))
    if scalars:
        before = itertools.accumulate(scalars[:-1], operator.mul, initial=slope)
        after = list(itertools.accumulate(scalars[:0:-1], operator.mul, initial=1.0))
        of_arrays, of_scalars = iter(gradients), (np.array(b * after.pop(), dy.dtype) for b in before)
        gradients = [next(of_arrays if array.ndim else of_scalars) for array in arrays]
    shape = dy.shape
    return [g if x.shape == shape else sum_to(g, x.shape) for x, g in zip(arrays, gradients, strict=True)]


def cmul(inputs: Sequence[Any], *, out: Array | None = None) -> Array:
    """The element-wise product of a list of arrays and numbers, broadcast together."""
    arrays = as_table(inputs)
    if out is None:
        return multiply_table(arrays)
    check_out(_CMUL, out, arrays, broadcast_shape(*[array.shape for array in arrays]), arrays[0].dtype)
    if is_dense(out):
        return multiply_table(arrays, out)
    return copy(multiply_table(arrays), out)


def cmul_gradient(inputs: Sequence[Any], dy: Any, *, out: Sequence[Array] | None = None) -> list[Array]:
    """The gradients of :func:`cmul`, one in the shape of each input: `dy` times all the others, with no division."""
    arrays = as_table(inputs)
    dy = as_real(dy, arrays[0].dtype)
    _gradient_shapes(*[array.shape for array in arrays], dy.shape)
    if out is None:
        return table_gradients(arrays, dy)
    if not isinstance(out, (list, tuple)) or len(out) != len(arrays):
        raise ValueError(f"cmul_gradient: expected out to be a list of {len(arrays)} arrays")
    for array, target in zip(arrays, out, strict=True):
        check_out(_CMUL_GRADIENT, target, (array, dy), array.shape, dy.dtype)
    return [copy(gradient, target) for gradient, target in zip(table_gradients(arrays, dy), out, strict=True)]


def _gradient_shapes(*shapes: Shape) -> list[Shape]:
    if shapes[-1] != broadcast_shape(*shapes[:-1]):
        raise ValueError(f"cmul_gradient: expected dy of shape {broadcast_shape(*shapes[:-1])}, got {shapes[-1]}")
    return list(shapes[:-1])


_CMUL = register(
    Schema(
        "cmul",
        ("inputs",),
        ("y",),
        str(cmul.__doc__),
        broadcast_shape,
        {},
        (("inputs", "y"),),
        "cmul_gradient",
        "input",
    )
)
_CMUL_GRADIENT = register(
    Schema(
        "cmul_gradient",
        ("inputs", "dy"),
        ("gradients",),
        str(cmul_gradient.__doc__),
        _gradient_shapes,
        inplace=(("inputs", "gradients"), ("dy", "gradients")),
    )
)
