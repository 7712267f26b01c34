"""Matrix products."""

import math
from typing import Any

from ..._kernels.tensors import Tensor
from ...ops import _operators as op
from ..planner import Planner, lowers
from ..products import Product
from ..weights import Packing, Weight


def epilogue(planner: Planner, product: Product, addend: Tensor | None) -> tuple[Any, ...]:
    """The last arguments of a step that ends with a bias, an addend and an activation."""
    return planner.constant(product.bias), addend, product.activation and product.activation.links


def panels(planner: Planner, weight: Weight) -> Tensor:
    """A weight of (outputs, inputs), packed for the register tile."""
    steps = planner.kernels(weight)
    size = steps.packed_weight_size(*weight.shape)
    packing = Packing("packed", size, steps.pack_weight, steps.unpack_weight, takes_transposed=True)
    return planner.constant(planner.weights.packed(weight, packing))


def as_rows(planner: Planner, x: Tensor) -> Tensor:
    """A matrix whose rows are contiguous and follow one another upwards, though perhaps with gaps."""
    shape = math.prod(x.shape[:-1]), x.shape[-1]
    matrix = x.reshape(shape)
    if matrix and (matrix.strides[1] == 1 or shape[1] == 1) and matrix.strides[0] >= shape[1]:
        return matrix
    return planner.reshape(planner.dense(x), shape)


def lower_gemm(planner: Planner, product: Product, x: Tensor, addend: Tensor | None) -> Tensor:
    rows, addend, y = as_rows(planner, x), planner.dense(addend), planner.result()
    step = planner.kernels(x).Multiply(rows, y, panels(planner, product.weight), *epilogue(planner, product, addend))
    planner.emit(step, "packed")
    return y


@lowers(op.MatMul)
def _matmul(planner: Planner, operator: op.MatMul, a: Tensor, b: Tensor) -> Tensor | None:
    batch, steps = planner.types[0].shape[:-2], planner.kernels(a)
    if not a.size or len(batch) > steps.MAX_BATCH_RANK:
        return None
    a, b = (planner.dense(x) if min(x.strides[-2:]) < 0 else x for x in (a, b))
    y = planner.result()
    planner.emit(steps.MultiplyBatches(a.expand(batch + a.shape[-2:]), b.expand(batch + b.shape[-2:]), y))
    return y


@lowers(op.Gemm)
def _gemm(planner: Planner, operator: op.Gemm, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """With a weight or a bias that is computed."""
    if not x.size:
        return None
    rows, weight, bias, y = as_rows(planner, x), planner.dense(weight), planner.dense(bias), planner.result()
    matrix = planner.reshape(y, (rows.shape[0], weight.shape[0]))
    planner.emit(planner.kernels(x).MultiplyBatches(rows, weight.transpose((1, 0)), matrix, bias))
    return y
