"""Convolutions, which read and write channels-last images."""

import math
from typing import Any

from ..._kernels.tensors import Tensor
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._compute import contiguous, copy
from ...ops._convolution import plan, plan_transposed, swap_planes
from ...ops._operators.convolution import Convolution
from ..planner import Planner, channels_last, lowers
from ..products import Product, Separable
from ..weights import Packing
from .dense import epilogue, lower_gemm
from .integers import lower_integer_product

# A separable step expands a row at a time only if the whole would overflow the second-level caches, and a row is long
# enough to fill a few register tiles.
_CACHED_BYTES = 512 << 10
_SHORTEST_EXPANDED_ROW = 24


def _engine(operator: Convolution, shape: Shape, weight: Any, filters: int) -> tuple[Any, Shape]:
    """For an input of `shape`, with the shape of the output."""
    planning = plan_transposed if isinstance(operator, op.ConvTranspose) else plan
    return planning(weight.dtype.itemsize, shape, filters, operator.groups, operator.window(weight))


def _packing(operator: Convolution, engine: Any) -> Packing:
    """A product's weight has a row for each filter, also where the convolution is transposed."""
    is_transposed = isinstance(operator, op.ConvTranspose)

    def pack(rows: Array, prepared: Array) -> None:
        engine.prepare(contiguous(swap_planes(rows, operator.groups) if is_transposed else rows).reshape(-1), prepared)

    def unpack(prepared: Array, rows: Array) -> None:
        plain = contiguous(swap_planes(rows, operator.groups)) if is_transposed else rows
        engine.restore(prepared, plain.reshape(-1))
        if is_transposed:
            copy(swap_planes(plain, operator.groups), rows)

    return Packing(engine.form, engine.prepared_size, pack, unpack if engine.can_restore else None)


def _convolve(planner: Planner, product: Product, shape: Shape, addend: Tensor | None) -> tuple[Any, Shape]:
    """A step without its input and output, for an input of `shape`, and the shape of that output."""
    assert product.convolution is not None
    weight = product.weight
    engine, output = _engine(product.convolution, shape, weight, weight.shape[0])
    prepared = planner.constant(planner.weights.packed(weight, _packing(product.convolution, engine)))
    return planner.kernels(weight).Convolve(engine, prepared, True, *epilogue(planner, product, addend)), output


@lowers(op.Conv, op.ConvTranspose)
def _computed(planner: Planner, operator: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With a weight or a bias that is computed."""
    order = channels_last(x.ndim)
    x, weight, bias, y = planner.dense(x, order), planner.dense(weight), planner.dense(bias), planner.result(order)
    engine, _ = _engine(operator, x.shape, weight, y.shape[1])
    planner.emit(planner.kernels(x).Convolve(engine, weight, False, bias, None, None).between(x, y), engine.method)
    return y


@lowers(Product)
def _product(planner: Planner, product: Product, x: Tensor, addend: Tensor | None) -> Tensor:
    if product.grid:
        return lower_integer_product(planner, product, x, addend)
    if product.convolution is None:
        return lower_gemm(planner, product, x, addend)
    order = channels_last(x.ndim)
    x, addend, y = planner.dense(x, order), planner.dense(addend, order), planner.result(order)
    step, _ = _convolve(planner, product, x.shape, addend)
    planner.emit(step.between(x, y), step.method)
    return y


def _expands_by_rows(shape: Shape, itemsize: int) -> bool:
    return len(shape) == 4 and shape[3] >= _SHORTEST_EXPANDED_ROW and math.prod(shape) * itemsize > _CACHED_BYTES


@lowers(Separable)
def _separable(planner: Planner, block: Separable, x: Tensor, addend: Tensor | None) -> Tensor:
    order, remark = channels_last(x.ndim), "separable"
    x, addend, y = planner.dense(x, order), planner.dense(addend, order), planner.result(order)
    expanding, shape = _convolve(planner, block.expanding, x.shape, None) if block.expanding else (None, x.shape)
    if expanding and not _expands_by_rows(shape, x.dtype.itemsize):
        expanded = planner.temporary(shape, x.dtype, order)
        planner.emit(expanding.between(x, expanded), remark)
        x, expanding, remark = expanded, None, ""
    depthwise, shape = _convolve(planner, block.depthwise, shape, None)
    mixing, _ = _convolve(planner, block.mixing, shape, addend)
    planner.emit(planner.kernels(x).Separable(expanding, depthwise, mixing, x, y), remark)
    return y
