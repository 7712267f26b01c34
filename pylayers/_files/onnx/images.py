"""The ONNX forms of convolutions, pooling and the other layers that work on planes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import nn
from ...nn._convolution.locally_connected import Local
from ...nn._convolution.standard import Convolving
from ...nn._convolution.transposed import Transposed
from ...ops._convolution import Window
from .structure import gathered
from .tracing import Trace, Value, form

Planar = Callable[[Any, Value, Value], Value]


def _on_batches(*classes: type) -> Callable[[Planar], Planar]:
    """Register a form that always sees (N, C, ...), as ONNX's operators do."""

    def adapted(function: Planar, trace: Trace, m: Any, x: Value, y: Value) -> Value:
        if isinstance(x, list):
            raise ValueError("it has no ONNX form for a table")
        rank = len(m._sides) if isinstance(m, Convolving) else m._rank
        features_last = rank == 1 and not getattr(m, "featFirst", False)
        batch, out = x.real(), y
        if x.ndim < rank + 2:
            batch, out = batch.reshape(lambda shape: (1, *shape)), Value(trace, "", [e[None] for e in y.examples])
        if not features_last:
            return function(m, batch, out).like(out).reshape_as(y)
        result = function(m, batch.transpose(0, 2, 1), Value(trace, "", [e.swapaxes(1, 2) for e in out.examples]))
        return result.transpose(0, 2, 1).like(out).reshape_as(y)

    def register(function: Planar) -> Planar:
        form(*classes)(functools.partial(adapted, function))
        return function

    return register


def _plane(x: Value) -> tuple[int, ...]:
    return x.fixed(*range(2, x.ndim))


def _per_plane(array: Any, x: Value) -> Any:
    return array.reshape(-1, *[1] * (x.ndim - 2))


def _pads(window: Window, x: Value, y: Value, before: Any) -> list[int]:
    """Those before each axis, and then as many after it as the last window needs."""
    sides = zip(_plane(x), _plane(y), window.spans(), window.stride, before, strict=True)
    needed = [(out - 1) * stride + span - size - pad for size, out, span, stride, pad in sides]
    return [
        *before,
        *(
            pad if 0 <= pad - end < stride else max(end, 0)
            for end, pad, stride in zip(needed, before, window.stride, strict=True)
        ),
    ]


def convolve(x: Value, y: Value, filters: Any, bias: Any, window: Window, groups: int) -> Value:
    pads = _pads(window, x, y, window.place(_plane(x))[1])
    settings = {"kernel_shape": window.kernel, "strides": window.stride, "dilations": window.dilation}
    return x.op("Conv", filters, bias, pads=pads, group=groups, **settings)


@_on_batches(Convolving)
def _convolution(m: Any, x: Value, y: Value) -> Value:
    filters, bias = m._engine_parameters(m._window())
    return convolve(x, y, filters, bias, m._window(), m._groups())


@_on_batches(nn.SpatialSeparableConvolution)
def _separable_convolution(m: Any, x: Value, y: Value) -> Value:
    middle = convolve(x, y, m._depth_filters(m._window()), None, m._window(), x.fixed(1)[0])
    return middle.op("Conv", m.pointWeight, m.bias if m.hasBias else None)


@_on_batches(Local)
def _local_convolution(m: Any, x: Value, y: Value) -> Value:
    """Gathers the patch of each position. A sample's elements are numbered from 1, and 0 is the padding."""
    inside, windows = m._padded(np.zeros((1, *m._input_size)), m._window())
    inside[...] = np.arange(1, inside.size + 1).reshape(inside.shape)
    places = m._by_position(windows).reshape(-1, m._fan_in()).astype(np.int64)
    patches = x.op("Flatten").op("Pad", [0, 1, 0, 0]).op("Gather", places, axis=1).transpose(1, 0, 2)
    sums = patches @ m.weight.reshape(len(places), -1, m._fan_in()).swapaxes(1, 2)
    return (sums if m.bias is None else sums + m._position_biases(m.bias)).transpose(1, 2, 0).reshape_as(y)


@_on_batches(Transposed)
def _full_convolution(m: Any, x: Value, y: Value) -> Value:
    window, extras = m._window(), [getattr(m, f"adj{side}", 0) for side in m._sides]
    settings = {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.pad * 2}
    return x.op("ConvTranspose", *m._engine_parameters(window), output_padding=extras, **settings)


def _windows(m: Any, x: Value, y: Value) -> dict[str, Any]:
    axes = m._axes(_plane(x))
    window = Window(*zip(*((axis.kernel, axis.stride, axis.before, axis.dilation) for axis in axes), strict=True))
    settings = {"kernel_shape": window.kernel, "strides": window.stride, "pads": _pads(window, x, y, window.pad)}
    return settings | ({"dilations": window.dilation} if max(window.dilation) > 1 else {})


@_on_batches(nn.TemporalMaxPooling, nn.SpatialMaxPooling, nn.VolumetricMaxPooling)
def _max_pooling(m: Any, x: Value, y: Value) -> Value:
    if id(m) not in x.trace.winners:
        return x.op("MaxPool", **_windows(m, x, y))
    maxima, positions = x.trace.ops("MaxPool", 2, x, **_windows(m, x, y))
    x.trace.winners[id(m)] = x, positions
    return maxima


@_on_batches(nn.SpatialMaxUnpooling, nn.VolumetricMaxUnpooling)
def _max_unpooling(m: Any, x: Value, y: Value) -> Value:
    """Runtimes disagree about MaxUnpool with padding, so this scatters."""
    if x.trace.winners[id(m.pooling)] is None:
        raise ValueError("its pooling layer does not run before it in this model")
    pooled, positions = x.trace.winners[id(m.pooling)]
    zeros = pooled.op("Shape").op("ConstantOfShape").op("Reshape", [-1])
    return zeros.op("ScatterElements", positions.op("Reshape", [-1]), x.op("Reshape", [-1])).reshape_as(y)


@_on_batches(nn.SpatialAveragePooling, nn.VolumetricAveragePooling)
def _average_pooling(m: Any, x: Value, y: Value) -> Value:
    """The mean of what each window covers, times what the layer makes of ones."""
    means, factors = x.op("AveragePool", **_windows(m, x, y)), m.forward(np.ones((1, 1, *_plane(x))))
    return means if np.allclose(factors, 1, rtol=1e-9) else means * factors


@_on_batches(nn.SpatialAdaptiveMaxPooling, nn.SpatialAdaptiveAveragePooling)
def _adaptive_pooling(m: Any, x: Value, y: Value) -> Value:
    """One axis at a time, since the windows differ in size."""
    is_max = isinstance(m, nn.SpatialAdaptiveMaxPooling)
    if _plane(y) == (1, 1):
        return x.op("GlobalMaxPool" if is_max else "GlobalAveragePool")
    for axis, size, count in zip((2, 3), _plane(x), _plane(y), strict=True):
        starts, ends = np.arange(count)[:, None] * size // count, -(-np.arange(1, count + 1)[:, None] * size // count)
        places = starts + np.arange((ends - starts).max())
        windows = x.op("Gather", np.minimum(places, ends - 1), axis=axis)
        if is_max:
            x = windows.op("ReduceMax", axes=[axis + 1], keepdims=0)
        else:
            shares = (places < ends) / (ends - starts)
            x = (windows * (shares[:, :, None] if axis == 2 else shares)).sum(axis + 1, keep=False)
    return x


@_on_batches(nn.SpatialLPPooling)
def _lp_pooling(m: Any, x: Value, y: Value) -> Value:
    return ((x.op("Abs") ** m.pnorm).op("AveragePool", **_windows(m, x, y)) * (m.kW * m.kH)) ** (1 / m.pnorm)


@_on_batches(nn.SpatialSubSampling, nn.TemporalSubSampling)
def _sub_sampling(m: Any, x: Value, y: Value) -> Value:
    windows = _windows(m, x, y)
    sums = x.op("AveragePool", **windows) * _per_plane(m.weight * math.prod(windows["kernel_shape"]), x)
    return sums if m.bias is None else sums + _per_plane(m.bias, x)


@_on_batches(nn.SpatialCrossMapLRN)
def _cross_map_normalization(m: Any, x: Value, y: Value) -> Value:
    if m.size % 2 and m.alpha > 0 and m.beta > 0:  # all that ONNX Runtime's operator takes
        return x.op("LRN", size=m.size, alpha=float(m.alpha), beta=float(m.beta), bias=float(m.k))
    window = {"kernel_shape": [m.size, 1, 1], "pads": [m.size // 2, 0, 0, (m.size - 1) // 2, 0, 0]}
    means = (x * x).op("Unsqueeze", [1]).op("AveragePool", count_include_pad=1, **window).op("Squeeze", [1])
    return x * (means * m.alpha + m.k) ** -m.beta


@_on_batches(nn.SpatialWithinChannelLRN)
def _within_channel_normalization(m: Any, x: Value, y: Value) -> Value:
    means = (x * x).op("AveragePool", kernel_shape=[m.size] * 2, pads=[m.size // 2] * 4, count_include_pad=1)
    return x * (means * m.alpha + 1) ** -m.beta


@_on_batches(nn.SpatialSubtractiveNormalization, nn.SpatialDivisiveNormalization)
def _kernel_normalization(m: Any, x: Value, y: Value) -> Value:
    kernel = np.asarray(m.kernel, np.float64)
    kernel = np.outer(kernel, kernel) if kernel.ndim == 1 else kernel
    coverage, pads = m._filter_for(x.example)[1], [size // 2 for size in kernel.shape] * 2

    def smoothed(planes: Value) -> Value:
        return planes.op("ReduceMean", axes=[1]).op("Conv", kernel[None, None] / kernel.sum(), pads=pads)

    if isinstance(m, nn.SpatialSubtractiveNormalization):
        return x - smoothed(x) / coverage
    deviations = smoothed(x * x).op("Sqrt") / coverage
    return x / (deviations > m.threshold).where(deviations, m.thresval)


@form(nn.BatchNormalization)
def _batch_normalization(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    weight = np.ones_like(m.running_mean) if m.weight is None else m.weight
    bias = np.zeros_like(m.running_mean) if m.bias is None else m.bias
    return x.real().reshape_as(y).op("BatchNormalization", weight, bias, m.running_mean, m.running_var, epsilon=m.eps)


@form(nn.GroupNorm)
def _group_normalization(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    groups = x.real().reshape(lambda shape: (shape[0], m.nGroups, -1))
    result = groups.op("InstanceNormalization", np.ones(m.nGroups), np.zeros(m.nGroups), epsilon=m.eps).reshape_as(y)
    result = result if m.weight is None else result * _per_plane(m.weight, x)
    return result if m.bias is None else result + _per_plane(m.bias, x)


@form(nn.SpatialZeroPadding, nn.SpatialReflectionPadding, nn.SpatialReplicationPadding)
def _padding(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    mode = "edge" if isinstance(m, nn.SpatialReplicationPadding) else "constant"
    mode = "reflect" if isinstance(m, nn.SpatialReflectionPadding) else mode
    pads = [*[0] * (x.ndim - 2), m.pad_t, m.pad_l, *[0] * (x.ndim - 2), m.pad_b, m.pad_r]
    return x.real().op("Pad", pads, mode=mode) if mode == "constant" or min(pads) >= 0 else gathered(trace, m, x, y)


form(nn.Cropping2D, nn.Cropping3D, nn.VolumetricReplicationPadding)(gathered)


@_on_batches(nn.PixelShuffle)
def _pixel_shuffle(m: Any, x: Value, y: Value) -> Value:
    return x.op("DepthToSpace", blocksize=m.upscaleFactor, mode="CRD")


@form(nn.SpatialUpSamplingNearest, nn.SpatialUpSamplingBilinear, nn.UpSampling, nn.ResizeBilinear)
@form(nn.UpSampling1D, nn.UpSampling2D, nn.UpSampling3D)
def _resize(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    growth = [out - size for size, out in zip(x.example.shape, y.example.shape, strict=True)]
    if isinstance(m, nn.ResizeBilinear) or getattr(m, "mode", None) == "linear":
        positions = "align_corners" if getattr(m, "alignCorners", True) else "asymmetric"
        settings = {"mode": "linear", "coordinate_transformation_mode": positions}
    else:
        settings = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel"}
    return x.real().op("Resize", None, None, x.op("Shape") + growth, **settings)
