"""Quantisation, and products of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

from .. import quantized
from ..quantized import saturated
from ..value import Value
from .constants import positions
from .convolution import convolution_of
from .table import Context, Ints, apply_bounded, defines, fitting, single, with_rank


def _along(x: Value, given: Value | None, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point for the whole of `x`, for each position along `axis`, or for each block of those."""
    if given is None or given.size == 1:
        return None if given is None else single(given)
    axis = x.axis(axis)
    if block_size > 0 and given.ndim == x.ndim and given.shape[axis] == -(-x.shape[axis] // block_size):
        return fitting(
            "a scale or a zero point", given.take(positions(x.graph, x.shape[axis]) / block_size, axis), x.shape
        )
    if block_size or given.shape != (x.shape[axis],):
        raise ValueError(f"a scale or a zero point of shape {given.shape} does not fit axis {axis} of {x.shape}")
    return given.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))


@defines("QuantizeLinear")
def _quantize(
    context: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """To integers of 8 or 16 bits."""
    dtype = context.dtype(output_dtype or 2) if zero is None else zero.dtype
    real = context.dtype(precision) if precision else scale.real().dtype
    scale, zero = (_along(x, given, axis, block_size) for given in (scale, zero))
    if dtype.itemsize > 2:
        raise TypeError(f"expected a result of 8 or 16 bits, got {dtype}")
    return quantized.QuantizeLinear(dtype)(x.astype(real), scale.astype(real), zero)


@defines("DequantizeLinear")
def _dequantize(
    context: Context,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """From integers of 8, 16 or 32 bits."""
    scale, zero = (_along(x, given, axis, block_size) for given in (scale, zero))
    return quantized.DequantizeLinear()(x, scale.astype(context.dtype(output_dtype)) if output_dtype else scale, zero)


@defines("DynamicQuantizeLinear")
def _dynamic_quantize(context: Context, x: Value) -> list[Value]:
    return quantized.DynamicQuantizeLinear()(x)


def _for_lines(x: Value, given: Value | None, axis: int) -> Any:
    """For all of a factor, or for each of its rows (`axis` -2) or columns (-1)."""
    if given is None or given.ndim < 2 or given.size == 1:
        return _along(x, given, axis)
    lines = (*x.shape[:-1], 1) if axis == -2 else (*x.shape[:-2], 1, x.shape[x.axis(-1)])
    return fitting("a scale or a zero point", given, lines)


@defines("MatMulInteger")
def _matmul_integer(
    context: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if a.ndim == 1:
        return _matmul_integer(context, a.unsqueeze(0), b, a_zero, b_zero).squeeze(-1 if b.ndim == 1 else -2)
    if b.ndim == 1:
        return _matmul_integer(context, a, b.unsqueeze(1), a_zero, b_zero).squeeze(-1)
    a, b = (with_rank("a factor", factor, 2, math.inf) for factor in (a, b))
    return quantized.MatMulInteger()(a, b, _for_lines(a, a_zero, -2), _for_lines(b, b_zero, -1))


def _requantized(sums: Value, scale: Value, zero: Value) -> Value:
    if zero.dtype not in (quantized.INT8, quantized.UINT8):
        raise TypeError(f"expected a zero point of int8 or uint8, got {zero.dtype}")
    return saturated(sums.astype(scale.dtype) * fitting("the scales", scale, sums.shape), single(zero), zero.dtype)


@defines("QLinearMatMul")
def _qlinear_matmul(
    context: Context,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    scale = _for_lines(a, a_scale, -2) * _for_lines(b, b_scale, -1) / single(y_scale)
    return _requantized(_matmul_integer(context, a, b, a_zero, b_zero), scale, y_zero)


@defines("ConvInteger")
def _conv_integer(
    context: Context,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    convolution = quantized.ConvInteger(
        convolution_of(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides)
    )
    return apply_bounded(
        convolution, x, weight, None if x_zero is None else single(x_zero), _along(weight, weight_zero, 0)
    )


@defines("QLinearConv")
def _qlinear_conv(
    context: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    convolution = quantized.ConvInteger(
        convolution_of(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides)
    )
    sums = apply_bounded(convolution, x, weight, single(x_zero), _along(weight, weight_zero, 0))
    sums = sums if bias is None else sums + _along(sums, bias, 1)
    return _requantized(sums, single(x_scale) * _along(sums, weight_scale, 1) / single(y_scale), y_zero)
