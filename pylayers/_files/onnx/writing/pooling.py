"""The forms of pooling."""

import math
from typing import Any

import numpy as np

from ....ops import _operators as op
from ....ops._operators.pooling import SlidingPool
from ....ops._pooling import Method
from ....ops._sizes import Dimension, is_static, maximum
from .writer import Tensor, Writer, writes


def _attributes(operator: SlidingPool, x: Tensor) -> dict[str, Any] | None:
    """Those of ONNX's own operators, unless the padding varies or is more than runtimes take."""
    pads, ceil_mode = (*operator.before, *operator.after), operator.ceil_mode
    if not is_static(pads):
        return None
    sides = zip(operator.kernel, operator.dilations, operator.strides, operator.after, strict=True)
    if ceil_mode and any(after + stride > (size - 1) * dilation + 1 for size, dilation, stride, after in sides):
        # A last window could start after the input. Runtimes drop it, but this opset's shape inference does not.
        pads, ceil_mode = (*operator.before, *_whole_padding(operator, x)[x.ndim + 2 :]), False
    if not is_static(pads) or any(pad >= size for pad, size in zip(pads, operator.kernel * 2, strict=True)):
        return None
    return {"kernel_shape": operator.kernel, "strides": operator.strides, "pads": pads, "ceil_mode": ceil_mode}


def _whole_padding(operator: SlidingPool, x: Tensor) -> list[Dimension]:
    """For Pad: as much as the windows reach, with what overhangs in ceil mode."""
    after = [
        maximum(0, (axis.outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 - axis.size - axis.before)
        for axis in operator.axes(x.shape[2:])
    ]
    return [0, 0, *operator.before, 0, 0, *after]


@writes(op.MaxPool)
def _max_pool(writer: Writer, operator: op.MaxPool, x: Tensor) -> Tensor | list[Tensor]:
    attributes = _attributes(operator, x)
    if operator.with_indices:
        if attributes is None:
            raise ValueError("the positions of maxima have no ONNX form with this padding")
        y, indices = writer.ops("MaxPool", 2, x, dilations=operator.dilations, **attributes)
        return [y, indices.op("Mod", [math.prod(x.shape[2:])])]  # ONNX counts through the whole batch
    if attributes is None:
        x = x.op("Pad", _whole_padding(operator, x), -math.inf)
        attributes = {"kernel_shape": operator.kernel, "strides": operator.strides}
    return x.op("MaxPool", dilations=operator.dilations, **attributes)


def _window_sums(operator: SlidingPool, padded: Tensor, channels: Dimension) -> Tensor:
    if max(operator.dilations) == 1:
        means = padded.op("AveragePool", kernel_shape=operator.kernel, strides=operator.strides)
        return means * math.prod(operator.kernel)
    ones = padded.writer.op("Expand", 1.0, [channels, 1, *operator.kernel])
    return padded.op("Conv", ones, group=int(channels), strides=operator.strides, dilations=operator.dilations)


@writes(op.AveragePool, op.SumPool)
def _average_pool(writer: Writer, operator: SlidingPool, x: Tensor) -> Tensor:
    method, attributes = operator.method(), _attributes(operator, x)
    counts_padding = method == Method.MEAN and not all(
        is_static(n) and n == 0 for n in operator.before + operator.after
    )
    # Runtimes disagree about whether what overhangs the padding counts with it.
    is_ambiguous = counts_padding and operator.ceil_mode
    if attributes and method != Method.SUM and max(operator.dilations) == 1 and not is_ambiguous:
        return x.op("AveragePool", count_include_pad=counts_padding, **attributes)
    padding = _whole_padding(operator, x)
    sums = _window_sums(operator, x.op("Pad", padding), x.shape[1])
    if method == Method.SUM:
        return sums
    counted = writer.op("Expand", 1.0, [1, 1, *x.shape[2:]])
    if counts_padding:
        own = [0, 0, *operator.before, 0, 0, *operator.after]
        counted = counted.op("Pad", own, 1.0)
        padding = [maximum(0, whole - part) for whole, part in zip(padding, own, strict=True)]
    return sums / _window_sums(operator, counted.op("Pad", padding), 1).op("Max", 1.0)


@writes(op.AdaptivePool)
def _adaptive_pool(writer: Writer, operator: op.AdaptivePool, x: Tensor) -> Tensor:
    """One axis at a time. Each window is gathered as long as the longest, by repeating its last element."""
    y = x
    for axis, (size, count) in enumerate(zip(x.shape[2:], operator.counts, strict=True), 2):
        numbers = np.arange(count).reshape(count, 1)
        starts = writer.sizes([size]) * numbers / [count]
        ends = (writer.sizes([size]) * (numbers + 1) + [count - 1]) / [count]
        longest = (size + count - 1) // count + 1
        places = starts + writer.op("Range", writer.scalar(0), writer.scalar(longest), writer.scalar(1))
        windows = y.op("Gather", places.op("Min", ends - [1]), axis=axis)
        if operator.kind == "max":
            y = windows.op("ReduceMax", axes=[axis + 1], keepdims=0)
        else:
            later_axes = [1] * (x.ndim - axis - 1)
            inside = places.op("Less", ends).reshape([count, -1, *later_axes]).op("Where", windows, 0.0)
            lengths = (ends - starts).cast(x.dtype).reshape([count, *later_axes])
            y = inside.op("ReduceSum", [axis + 1], keepdims=0) / lengths
    return y


@writes(op.MaxUnpool)
def _max_unpool(writer: Writer, operator: op.MaxUnpool, x: Tensor, indices: Tensor) -> Tensor:
    """Runtimes disagree about ONNX's own MaxUnpool with padding, so this scatters."""
    planes, pooled = x.shape[:2], math.prod(x.shape[2:])
    zeros = writer.op("Expand", np.zeros((), x.dtype), [*planes, math.prod(operator.sizes)])
    places, values = (part.reshape([*planes, pooled]) for part in (indices, x))
    return zeros.op("ScatterElements", places, values, axis=2, reduction="add").reshape([*planes, *operator.sizes])


@writes(op.KMaxPool)
def _k_max_pool(writer: Writer, operator: op.KMaxPool, x: Tensor) -> Tensor:
    places = writer.ops("TopK", 2, x, [operator.count], axis=2)[1]
    return x.op("GatherElements", writer.ops("TopK", 2, places, [operator.count], axis=2, largest=0)[0], axis=2)
