"""The forms of the operators on quantised tensors."""

from typing import Any

import numpy as np

from ...._graph import quantized
from ....ops import _operators as op
from ....ops._sizes import is_static, same
from .writer import Tensor, Writer, writes


def _as_vector(given: Tensor | None) -> Tensor | None:
    """From the shape that broadcasts, if it has several elements."""
    if given is None or given.ndim < 2:
        return given
    return given.reshape([-1]) if given.array is None else given.writer.constant(given.array.ravel())


def _native(kind: str, dtype: np.dtype[Any], x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor | None:
    """None for what the opset lacks: 16 bits, float64, and blocks."""
    is_plain = all(same(size, 1) for size in scale.shape[1:]) and (zero is None or same(zero.shape, scale.shape))
    if not is_plain or dtype.itemsize > 1 or scale.dtype != np.float32:
        return None
    axis = {"axis": x.ndim - scale.ndim} if scale.ndim else {}
    zeros = np.zeros(scale.shape[:1], dtype) if zero is None else _as_vector(zero)
    return x.op(kind, _as_vector(scale), zeros, **axis)


@writes(quantized.QuantizeLinear)
def _quantize(
    writer: Writer, operator: quantized.QuantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None
) -> Tensor:
    if y := _native("QuantizeLinear", operator.dtype, x, scale, zero):
        return y
    whole, limits = (x / scale).op("Round"), np.iinfo(operator.dtype)
    return (
        (whole if zero is None else whole + zero.cast(x.dtype)).op("Clip", limits.min, limits.max).cast(operator.dtype)
    )


@writes(quantized.DequantizeLinear)
def _dequantize(
    writer: Writer, operator: quantized.DequantizeLinear, x: Tensor, scale: Tensor, zero: Tensor | None
) -> Tensor:
    if y := _native("DequantizeLinear", x.dtype, x, scale, zero):
        return y
    return (x.cast(scale.dtype) if zero is None else x.cast(scale.dtype) - zero.cast(scale.dtype)) * scale


@writes(op.Dequantize)
def _dequantize_weight(writer: Writer, operator: op.Dequantize, codes: Tensor, scale: Tensor) -> Tensor:
    return _dequantize(writer, quantized.DequantizeLinear(), codes, scale, None)


@writes(quantized.DynamicQuantizeLinear)
def _dynamic_quantize(writer: Writer, operator: quantized.DynamicQuantizeLinear, x: Tensor) -> list[Tensor]:
    return writer.ops("DynamicQuantizeLinear", 3, x)


@writes(quantized.MatMulInteger)
def _matmul(writer: Writer, operator: quantized.MatMulInteger, a: Tensor, b: Tensor, *zeros: Tensor | None) -> Tensor:
    a_zero, b_zero = zeros
    return a.op("MatMulInteger", b, _as_vector(a_zero) if a.ndim == 2 else a_zero, b_zero)


@writes(quantized.ConvInteger)
def _conv(writer: Writer, operator: quantized.ConvInteger, x: Tensor, weight: Tensor, *zeros: Tensor | None) -> Tensor:
    conv = operator.convolution
    if not is_static(pads := conv.before + conv.after):
        raise ValueError("a quantised convolution has an ONNX form only for fixed padding")
    window = {"strides": conv.strides, "pads": pads, "dilations": conv.dilations, "group": conv.groups}
    return x.op("ConvInteger", weight, *map(_as_vector, zeros), **window)
