"""Random operators. They follow `pylayers.manual_seed`, and not their own `seed`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ops import _operators as op
from ...ops._operators.operator import check_shape, float_type
from ...ops._sizes import Dimensions
from ..value import Value
from .table import Context, Ints, Number, bounded, defines


def _drawn(context: Context, distribution: str, shape: Dimensions, dtype: np.dtype[Any], *settings: float) -> Value:
    y = context.graph.add(op.Random(distribution, shape, float_type(op.Type(shape, dtype)), settings))
    check_shape("a result", y, shape)  # which tells the graph that these sizes are not new ones
    return y


def _type_like(context: Context, x: Value, dtype: int | None) -> np.dtype[Any]:
    return x.dtype if dtype is None else context.dtype(dtype)


@defines("RandomNormal")
def _normal(
    context: Context, *, shape: Ints, dtype: int = 1, mean: float = 0, scale: float = 1, seed: float = 0
) -> Value:
    return _drawn(context, "normal", bounded(shape), context.dtype(dtype), mean, scale)


@defines("RandomNormalLike")
def _normal_like(
    context: Context, x: Value, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float = 0
) -> Value:
    return _drawn(context, "normal", x.shape, _type_like(context, x, dtype), mean, scale)


@defines("RandomUniform")
def _uniform(
    context: Context, *, shape: Ints, dtype: int = 1, low: float = 0, high: float = 1, seed: float = 0
) -> Value:
    return _drawn(context, "uniform", bounded(shape), context.dtype(dtype), low, high)


@defines("RandomUniformLike")
def _uniform_like(
    context: Context, x: Value, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float = 0
) -> Value:
    return _drawn(context, "uniform", x.shape, _type_like(context, x, dtype), low, high)


@defines("Dropout")
def _dropout(
    context: Context, x: Value, ratio: Number = None, training_mode: Value | None = None, *, seed: int = 0
) -> list[Value]:
    """It drops elements only where the input ``training_mode`` says so."""
    if training_mode is not None and context.integer(training_mode) and (chance := context.number(ratio, 0.5)):
        if not 0 < chance < 1:
            raise ValueError(f"expected a ratio from 0 to below 1, got {chance}")
        kept = _drawn(context, "uniform", x.shape, x.dtype, 0, 1) >= chance
        return [kept.where(x * (1 / (1 - chance)), 0), kept]
    return [x, context.graph.as_value(1, op.BOOL if context.opset >= 10 else x.dtype).expand(x.shape)]
