"""Products in 8-bit integers."""

import numpy as np

from ..._kernels.tensors import Tensor
from ..._runtime.dispatch import kernels
from ..._types import Array
from ...ops._quantized import INT8
from ..integers import Chained
from ..planner import Planner, channels_last, lowers
from ..products import GRID_OF_BATCH, GRID_OF_ROW, Product
from ..weights import Packing, Weight
from .dense import as_rows, epilogue

_BYTE = np.dtype(np.uint8)
_SIGN_BIT = np.uint8(0x80)  # flipping it takes 128 from an unsigned byte, if that is then read as signed


def _panels(planner: Planner, weight: Weight) -> Tensor:
    """The layout is the same for both float types."""
    kernel, outputs = kernels[4].integer_matrix, weight.shape[0]

    def pack(codes: Array, panels: Array) -> None:
        signed = codes if codes.dtype == INT8 else (codes ^ _SIGN_BIT).view(INT8)
        kernel.pack_weight(signed.reshape(outputs, -1), panels.view(INT8))

    def unpack(panels: Array, codes: Array) -> None:
        kernel.unpack_weight(panels.view(INT8), codes.view(INT8).reshape(outputs, -1))
        if codes.dtype != INT8:
            codes ^= _SIGN_BIT

    packing = Packing("int8", kernel.packed_weight_size(*weight.shape[:2]), pack, unpack)
    return planner.constant(planner.weights.packed(weight, packing))


def _multiply(planner: Planner, product: Product, rows: Tensor, y: Tensor, addend: Tensor | None) -> None:
    weight = _panels(planner, product.weight), planner.constant(product.scale)
    steps = planner.kernels(product.scale)
    step = steps.MultiplyIntegers(rows, y, product.weight.shape[1], *weight, *epilogue(planner, product, addend))
    if product.grid != GRID_OF_ROW:
        step.share_grid(None if product.grid == GRID_OF_BATCH else product.grid, planner.constant(product.zero_points))
    planner.emit(step, "int8" if rows.dtype.kind == "f" else "")  # one remark for a whole chain


def lower_integer_product(planner: Planner, product: Product, x: Tensor, addend: Tensor | None) -> Tensor:
    """A 1x1 convolution is a product whose rows are the pixels."""
    order = None
    if product.convolution:
        order = channels_last(x.ndim)
        for axis, stride in enumerate(product.convolution.strides, 2):
            x = x.narrow(axis, 0, planner.types[0].shape[axis], stride)
        x = x.transpose(order)
    rows, addend, y = as_rows(planner, x), planner.dense(addend, order), planner.result(order)
    _multiply(planner, product, rows, y, addend)
    return y


@lowers(Chained)
def _chained(planner: Planner, chain: Chained, x: Tensor, addend: Tensor | None) -> Tensor:
    rows, addend = as_rows(planner, x), planner.dense(addend)
    for product in chain.products[:-1]:
        codes = planner.temporary(
            (rows.shape[0], planner.kernels(x).quantized_row_size(product.weight.shape[0])), _BYTE
        )
        _multiply(planner, product, rows, codes, None)
        rows = codes
    _multiply(planner, chain.products[-1], rows, y := planner.result(), addend)
    return y
