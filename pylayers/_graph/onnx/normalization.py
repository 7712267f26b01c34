"""Normalisation."""

from __future__ import annotations

import math
import operator
from functools import reduce

from ...ops import _operators as op
from ..value import Value
from .table import Context, Ints, defines, fitting, one_of, with_rank

_LONGEST_LRN = 255  # channels in a window: each is an operator of its own, and networks use 5


def _moments(x: Value, axes: Ints) -> tuple[Value, Value]:
    mean = x.mean(axes, keepdims=True)
    return mean, (x - mean).apply("square").mean(axes, keepdims=True)


@defines("BatchNormalization")
def _batch_norm(
    context: Context,
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    """It uses the batch's statistics only with ``training_mode`` or, before opset 14, if it has a second output."""
    planes = x if x.ndim > 1 and spatial else x.reshape(x.shape[x.axis(0)], math.prod(x.shape[1:]))
    weight, bias, *given = (vector.reshape(vector.size).astype(x.dtype) for vector in (weight, bias, mean, variance))
    if not training_mode and (context.opset >= 14 or context.output_count == 1):
        return [op.BatchNormalization(epsilon)(planes, weight, bias, *given).reshape(x.shape)]
    found = [moment.reshape(planes.shape[1]) for moment in _moments(planes, [0, *range(2, planes.ndim)])]
    running = [old * momentum + new * (1 - momentum) for old, new in zip(given, found, strict=True)]
    y = op.BatchNormalization(epsilon)(planes, weight, bias, *found).reshape(x.shape)
    return [y, *running, *(found if context.opset < 14 else ())]


def _over_last_axes(norm: op.LayerNormalization, x: Value, axis: int, weight: Value, bias: Value | None) -> Value:
    axis = x.axis(axis)
    rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    affine = [
        None if v is None else fitting("the scale and the bias", v, x.shape).astype(x.dtype) for v in (weight, bias)
    ]
    if all(v is None or (math.prod(v.shape[: axis - x.ndim]) == 1 and v.size == rows.shape[-1]) for v in affine):
        return norm(rows, *(None if v is None else v.reshape(v.size) for v in affine)).reshape(x.shape)
    y = norm(rows, None, None).reshape(x.shape) * affine[0]
    return y if bias is None else y + affine[1]


@defines("LayerNormalization")
def _layer_norm(
    context: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y = _over_last_axes(op.LayerNormalization(epsilon), x, axis, weight, bias)
    if context.output_count == 1:
        return [y]
    mean, variance = _moments(x, range(x.axis(axis), x.ndim))
    statistics = mean, (variance + epsilon).apply("sqrt").apply("reciprocal")
    return [y, *(statistic.astype(context.dtype(stash_type)) for statistic in statistics)]


@defines("RMSNormalization")
def _rms_norm(
    context: Context, x: Value, weight: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return _over_last_axes(op.LayerNormalization(epsilon, centred=False), x, axis, weight, None).astype(weight.dtype)


@defines("InstanceNormalization")
def _instance_norm(context: Context, x: Value, weight: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return op.GroupNormalization(x.shape[x.axis(1)], epsilon)(x, weight, bias)


@defines("GroupNormalization")
def _group_norm(
    context: Context,
    x: Value,
    weight: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    channels = x.shape[x.axis(1)]
    if context.opset < 21 and weight.shape == bias.shape == (num_groups,):  # one for each group, in that version
        weight, bias = (v.unsqueeze(1).expand(1, channels // num_groups).reshape(channels) for v in (weight, bias))
    return op.GroupNormalization(num_groups, epsilon)(x, weight, bias)


@defines("MeanVarianceNormalization")
def _mean_variance_norm(context: Context, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    mean, variance = _moments(x, axes or range(x.ndim))
    return (x - mean) / (variance.apply("sqrt") + epsilon)


@defines("LpNormalization")
def _lp_norm(context: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    total = x.apply(one_of("p", p, {1: "abs", 2: "square"})).sum(axis, keepdims=True)
    total = total.equal(0).where(1, total)  # so that zeros stay
    return x / (total if p == 1 else total.apply("sqrt"))


@defines("LRN")
def _lrn(context: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Value:
    """For a ``size`` of up to 255."""
    if not 0 < size <= _LONGEST_LRN:
        raise ValueError(f"expected a size from 1 to {_LONGEST_LRN}, got {size}")
    unpadded = [0] * (with_rank("the input", x, 2, math.inf).ndim - 2)
    squares = x.apply("square").pad([0, (size - 1) // 2, *unpadded], [0, size // 2, *unpadded])
    total = reduce(operator.add, (squares.narrow(1, start, x.shape[1]) for start in range(size)))
    return x * ((total * (alpha / size) + bias).apply("log") * -beta).apply("exp")  # vectorised, unlike a power
