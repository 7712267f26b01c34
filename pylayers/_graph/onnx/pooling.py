"""Pooling."""

from __future__ import annotations

import math

from ...ops import _operators as op
from ..value import Value
from .constants import positions
from .convolution import window_of
from .table import Context, Ints, apply_bounded, defines, one_of, with_rank


def _is_ceiling(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and not auto_pad.startswith("SAME")


def _in_column_major_order(flat: Value, sizes: tuple[int, ...]) -> Value:
    """From positions in C order."""
    y = flat * 0
    for size in reversed(sizes):
        y, flat = y * size + op.Binary("modulo")(flat, size), flat / size
    return y


@defines("MaxPool")
def _max_pool(
    context: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> Value | list[Value]:
    """Over one to three axes."""
    window, with_indices = window_of(x, kernel_shape, auto_pad, dilations, pads, strides), context.output_count > 1
    real = x.astype(op.FLOAT32) if x.dtype.itemsize == 1 else x
    results = apply_bounded(op.MaxPool.over(x, window, _is_ceiling(ceil_mode, auto_pad), with_indices), real)
    if not with_indices:
        return results.astype(x.dtype)
    y, indices = results
    if one_of("storage_order", storage_order, (0, 1)):
        indices = _in_column_major_order(indices, x.shape[2:])
    planes = positions(x.graph, x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    return [y.astype(x.dtype), indices + planes * math.prod(x.shape[2:])]


@defines("AveragePool")
def _average_pool(
    context: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Over one to three axes. Where ``ceil_mode`` lets a window overhang the padding, that part does not count, as in
    PyTorch and ONNX Runtime. Dilated windows that overhang are refused with ``count_include_pad``.
    """
    window = window_of(x, kernel_shape, auto_pad, dilations, pads, strides)
    pool = op.AveragePool.over(x, window, _is_ceiling(ceil_mode, auto_pad), bool(count_include_pad))
    # ONNX's reference does count it. PyTorch has no such windows, so nothing tells which of the two a file means.
    is_open_to_doubt = pool.ceil_mode and count_include_pad and max(window.dilation) > 1
    if is_open_to_doubt and pool.infer(x).shape[2:] != window.outputs(x.shape[2:]):
        raise ValueError("count_include_pad has no agreed meaning for dilated windows that overhang the padding")
    return apply_bounded(pool, x)


def _powers(x: Value, p: int) -> Value:
    if p < 1:
        raise ValueError(f"expected p of at least 1, got {p}")
    return x.apply("square") if p == 2 else x.apply("abs") ** p


def _root(x: Value, p: int) -> Value:
    return x.apply("sqrt") if p == 2 else x ** (1 / p)


@defines("LpPool")
def _lp_pool(
    context: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Over one to three axes."""
    window = window_of(x, kernel_shape, auto_pad, dilations, pads, strides)
    return _root(apply_bounded(op.SumPool.over(x, window, _is_ceiling(ceil_mode, auto_pad)), _powers(x, p)), p)


def _over_planes(kind: str, x: Value) -> Value:
    return x.reduce(kind, range(2, with_rank("the input", x, 2, math.inf).ndim), keepdims=True)


@defines("GlobalAveragePool")
def _global_average_pool(context: Context, x: Value) -> Value:
    return _over_planes("mean", x)


@defines("GlobalMaxPool")
def _global_max_pool(context: Context, x: Value) -> Value:
    return _over_planes("max", x)


@defines("GlobalLpPool")
def _global_lp_pool(context: Context, x: Value, *, p: int = 2) -> Value:
    return _root(_over_planes("sum", _powers(x, p)), p)
