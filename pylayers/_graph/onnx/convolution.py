"""Convolutions, and the attributes that describe a window, which pooling shares."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ops import _operators as op
from ...ops._sizes import Dimension, Dimensions, maximum
from ...ops._window import Window, same_padding
from ..value import Value
from .table import MAX_ELEMENTS, Context, Ints, apply_bounded, bounded, defines, one_of, single, with_rank


def _setting(name: str, given: Ints | None, count: int, least: int) -> tuple[int, ...]:
    """`least` is also the default."""
    if given and (len(given) != count or not all(least <= n <= MAX_ELEMENTS for n in given)):
        raise ValueError(f"expected {name} to be {count} numbers from {least} to {MAX_ELEMENTS}, got {given!s:.60}")
    return tuple(given or [least] * count)


def window_of(
    x: Value, kernel: Ints, auto_pad: str, dilations: Ints | None, pads: Ints | None, strides: Ints | None
) -> Window:
    rank = with_rank("the input", x, 3, 5).ndim - 2
    if len(kernel) != rank:
        raise ValueError(f"expected a kernel of {rank} axes for an input of shape {x.shape}, got {kernel!s:.60}")
    amounts = _setting("pads", pads, 2 * rank, 0)
    window = Window(
        _setting("the kernel", kernel, rank, 1),
        _setting("strides", strides, rank, 1),
        tuple(zip(amounts[:rank], amounts[rank:], strict=True)),
        _setting("dilations", dilations, rank, 1),
    )
    bounded(window.spans())
    # Some kernels pad their input, however few places the window then has in it.
    bounded([x.shape[1], *(size + sum(pair) for size, pair in zip(x.shape[2:], window.pad, strict=True))])  # type: ignore[arg-type]
    if one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")) in ("NOTSET", ""):
        return window
    if auto_pad == "VALID":
        return window._replace(pad=((0, 0),) * rank)
    pairs = map(same_padding, x.shape[2:], window.spans(), window.stride)
    return window._replace(pad=tuple(pair if auto_pad == "SAME_UPPER" else (pair[1], pair[0]) for pair in pairs))


def _kernel_of(weight: Value, kernel_shape: Ints | None) -> tuple[int, ...]:
    kernel = tuple(map(int, weight.shape[2:]))
    if kernel_shape and tuple(kernel_shape) != kernel:
        raise ValueError(f"kernel_shape {kernel_shape!s:.60} does not fit a weight of shape {weight.shape}")
    return kernel


def convolution_of(
    x: Value,
    weight: Value,
    auto_pad: str,
    dilations: Ints | None,
    group: int,
    kernel_shape: Ints | None,
    pads: Ints | None,
    strides: Ints | None,
) -> op.Conv:
    return op.Conv.over(x, window_of(x, _kernel_of(weight, kernel_shape), auto_pad, dilations, pads, strides), group)


@defines("Conv")
def _conv(
    context: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Over one to three axes."""
    convolution = convolution_of(x, weight, auto_pad, dilations, group, kernel_shape, pads, strides)
    return apply_bounded(convolution, x, weight, bias)


@defines("ConvTranspose")
def _conv_transpose(
    context: Context,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Over one to three axes."""
    window = window_of(x, _kernel_of(weight, kernel_shape), auto_pad, dilations, pads, strides)
    sizes, extras = x.shape[2:], _setting("output_padding", output_padding, x.ndim - 2, 0)
    before, after = window.padding(sizes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Dimensions = tuple(size * stride for size, stride in zip(sizes, window.stride, strict=True))
        if output_shape:
            wanted = _setting("output_shape", output_shape[-len(sizes) :], len(sizes), 1)
        sides = zip(sizes, window.stride, window.spans(), extras, wanted, strict=True)
        excess: list[Dimension] = [(size - 1) * step + span + more - n for size, step, span, more, n in sides]
        # What is too much is cut off both ends, and what is missing is added at the end.
        before, after = zip(*((maximum(n, 0) // 2, (maximum(n, 0) + 1) // 2) for n in excess), strict=True)
        before, after = (before, after) if auto_pad == "SAME_UPPER" else (after, before)
        extras = tuple(more + maximum(-n, 0) for more, n in zip(extras, excess, strict=True))
    convolution = op.ConvTranspose(window.stride, before, after, window.dilation, group, extras)
    return apply_bounded(convolution, x, weight, bias)


_LONGEST_FRAME = 1 << 13  # its table of sines and cosines then has up to 2**28 elements


def _fourier_basis(length: int, bins: int, parts: int, dtype: np.dtype[Any]) -> Any:
    """Filters of (bins, 2, parts, length), from the real and imaginary parts of a frame to those of its spectrum."""
    angles = 2 * math.pi / length * np.arange(length)
    cosines, sines = np.cos(angles), np.sin(angles)
    turns = np.array([[cosines, sines], [-sines, cosines]], dtype)[:, :parts]
    return np.moveaxis(turns[:, :, np.outer(np.arange(bins), np.arange(length)) % length], 2, 0)


@defines("STFT")
def _stft(
    context: Context,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """A convolution, for frames of up to 8,192 samples."""
    x = (signal.unsqueeze(2) if signal.ndim == 2 else with_rank("the signal", signal, 3)).transpose(0, 2, 1)
    length = int(
        context.integer(frame_length) if frame_length is not None else x.shape[2] if window is None else window.size
    )
    if not 0 < length <= _LONGEST_FRAME or (window is not None and window.shape != (length,)):
        raise ValueError(f"expected frames of 1 to {_LONGEST_FRAME} samples, as long as the window, got {length}")
    parts, bins = one_of("the last size", int(x.shape[1]), (1, 2)), length // 2 + 1 if onesided else length
    moving = window_of(x, [length], "VALID", None, None, [int(context.integer(single(frame_step)))])
    weight = context.graph.constant(_fourier_basis(length, bins, parts, x.dtype).reshape(2 * bins, parts, length))
    y = apply_bounded(op.Conv.over(x, moving), x, weight if window is None else weight * window, None)
    return y.transpose(0, 2, 1).reshape(x.shape[0], y.shape[2], bins, 2)
