"""Picking elements by indices."""

from collections.abc import Callable

from ..._kernels import program
from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ...ops._operators.stepping import number_type
from ..planner import Planner, lowers, sides_of
from .pointwise import converted, typed


@lowers(op.Indices)
def _indices(planner: Planner, operator: op.Indices, given: Tensor) -> Tensor | None:
    return typed(planner, "indices", [given], operator.first, operator.count)


def gather_along(planner: Planner, x: Tensor, indices: Tensor, axis: int, allocate: Callable[..., Tensor]) -> Tensor:
    """With a vector of indices the rank stays, and so can the memory order."""
    order = x.order() if indices.ndim == 1 else None
    x, indices = planner.dense(x, order), planner.dense(indices)
    y = allocate((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype, order)
    planner.emit(program.Gather(x, indices, y, *sides_of(x, order or tuple(range(x.ndim)), axis)))
    return y


@lowers(op.Gather)
def _gather(planner: Planner, operator: op.Gather, x: Tensor, indices: Tensor) -> Tensor:
    return gather_along(planner, x, indices, operator.axis, lambda shape, dtype, order: planner.result(order))


@lowers(op.GatherElements)
def _gather_elements(planner: Planner, operator: op.GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    starts, indices, y = x, planner.dense(indices), planner.result()
    for axis, count in enumerate(indices.shape):
        starts = starts.narrow(axis, 0, 1 if axis == operator.axis else count)
    planner.emit(program.GatherElements(starts, indices, y, x.shape[operator.axis], x.strides[operator.axis]))
    return y


@lowers(op.Scatter)
def _scatter(planner: Planner, operator: op.Scatter, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    dtype = number_type(x.dtype) if operator.function else x.dtype
    indices, updates = planner.dense(indices), converted(planner, updates, dtype)
    y = planner.copy(x, planner.result() if dtype == x.dtype else planner.temporary(x.shape, dtype))
    planner.emit(program.Scatter(operator.function, indices, updates, y))
    return y if dtype == x.dtype else planner.copy(y, planner.result())
