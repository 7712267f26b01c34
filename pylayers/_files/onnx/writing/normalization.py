"""The forms of the normalisations. Opset 17 has no operator for the RMS and group kinds."""

import numpy as np

from ....ops import _operators as op
from ....ops._sizes import Dimension, is_static
from .writer import Tensor, Writer, writes


def _or_filled(given: Tensor | None, value: float, size: Dimension, x: Tensor) -> Tensor:
    """ONNX requires the vectors that our operators may leave out."""
    if given is not None:
        return given
    if is_static(size):
        return x.writer.constant(np.full(size, value, x.dtype))
    return x.writer.op("Expand", value, [size])


@writes(op.LayerNormalization)
def _layer_norm(
    writer: Writer, operator: op.LayerNormalization, x: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    if operator.centred:
        return x.op("LayerNormalization", _or_filled(weight, 1, x.shape[-1], x), bias, epsilon=float(operator.eps))
    y = x / (x.op("Pow", 2).op("ReduceMean", axes=[-1]) + float(operator.eps)).op("Sqrt")
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


@writes(op.GroupNormalization)
def _group_norm(
    writer: Writer, operator: op.GroupNormalization, x: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    neutral = [_or_filled(None, value, operator.groups, x) for value in (1, 0)]
    grouped = x.op("Reshape", [0, operator.groups, -1])
    y = grouped.op("InstanceNormalization", *neutral, epsilon=float(operator.eps)).op("Reshape", x.op("Shape"))
    per_channel = [-1, *[1] * (x.ndim - 2)]
    y = y if weight is None else y * weight.reshape(per_channel)
    return y if bias is None else y + bias.reshape(per_channel)


@writes(op.BatchNormalization)
def _batch_norm(
    writer: Writer,
    operator: op.BatchNormalization,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *statistics: Tensor,
) -> Tensor:
    weight, bias = _or_filled(weight, 1, x.shape[1], x), _or_filled(bias, 0, x.shape[1], x)
    return x.op("BatchNormalization", weight, bias, *statistics, epsilon=float(operator.eps))
