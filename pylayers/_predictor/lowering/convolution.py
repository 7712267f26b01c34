"""Convolutions, which read and write channels-last images."""

from typing import Any

from ..._kernels.tensors import Tensor
from ..._types import Shape
from ...ops import _convolution
from ..planner import Planner, channels_last, lowers
from ..products import Product, Separable
from ..weights import Packing
from .dense import epilogue, lower_gemm


def _convolve(planner: Planner, product: Product, shape: Shape, addend: Tensor | None) -> tuple[Any, Shape]:
    """A step without its input and output, for an input of `shape`, and the shape of that output."""
    assert product.convolution is not None
    weight, window = product.weight, product.convolution.window(product.weight)
    engine, output = _convolution.plan(
        weight.dtype.itemsize, shape, weight.shape[0], product.convolution.groups, window
    )
    packing = Packing(
        f"{engine.method} of {product.convolution.groups}",
        engine.prepared_size,
        lambda filters, prepared: engine.prepare(filters.reshape(-1), prepared),
        None,
    )
    prepared = planner.constant(planner.weights.packed(weight, packing))
    return planner.kernels(weight).Convolve(engine, prepared, *epilogue(planner, product, addend)), output


@lowers(Product)
def _product(planner: Planner, product: Product, x: Tensor, addend: Tensor | None) -> Tensor:
    if product.convolution is None:
        return lower_gemm(planner, product, x, addend)
    order = channels_last(x.ndim)
    x, addend, y = planner.dense(x, order), planner.dense(addend, order), planner.result(order)
    step, _ = _convolve(planner, product, x.shape, addend)
    planner.emit(step.between(x, y), step.method)
    return y


@lowers(Separable)
def _separable(planner: Planner, pair: Separable, x: Tensor, addend: Tensor | None) -> Tensor:
    order = channels_last(x.ndim)
    x, addend, y = planner.dense(x, order), planner.dense(addend, order), planner.result(order)
    depthwise, middle = _convolve(planner, pair.depthwise, x.shape, None)
    pointwise, _ = _convolve(planner, pair.pointwise, middle, addend)
    planner.emit(planner.kernels(x).Separable(depthwise, pointwise, x, y), "separable")
    return y
