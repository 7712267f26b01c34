"""Convolutions, and the attributes that describe a window, which pooling shares."""

from __future__ import annotations

import math
from typing import Any

from ...ops import _operators as op
from ...ops._sizes import Dimension, Dimensions, maximum
from ...ops._window import Window, same_padding
from ..value import Value
from .constants import positions
from .indexing import flat_positions
from .table import MAX_ELEMENTS, Context, Ints, apply_bounded, bounded, defines, one_of, with_rank


def _setting(name: str, given: Ints | None, count: int, least: int) -> tuple[int, ...]:
    """`least` is also the default."""
    if given and (len(given) != count or not all(least <= n <= MAX_ELEMENTS for n in given)):
        raise ValueError(f"expected {name} to be {count} numbers from {least} to {MAX_ELEMENTS}, got {given!s:.60}")
    return tuple(given or [least] * count)


def window_of(
    x: Any, kernel: Ints, auto_pad: str, dilations: Ints | None, pads: Ints | None, strides: Ints | None
) -> Window:
    rank = len(with_rank("the input", x, 3, 5).shape) - 2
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


@defines("Col2Im")
def _columns_to_image(
    context: Context,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Over one to three axes."""
    sizes, kernel = bounded(context.integers(image_shape)), context.fixed_integers(block_shape)
    samples, features, blocks = with_rank("the input", x, 3).shape
    image = op.Type((samples, features // max(math.prod(kernel), 1), *sizes), x.dtype)
    window = window_of(image, kernel, "NOTSET", dilations, pads, strides)
    (before, after), counts, rank = window.padding(sizes), window.outputs(sizes), len(sizes)
    if (features, blocks) != (image.shape[1] * math.prod(kernel), math.prod(counts)):
        raise ValueError(f"an input of shape {x.shape} does not hold the blocks {kernel} of an image of {sizes}")
    padded, planes = [sum(parts) for parts in zip(before, sizes, after, strict=True)], samples * image.shape[1]
    places = [
        positions(x.graph, kernel[axis], 2 * rank - 1 - axis) * window.dilation[axis]
        + positions(x.graph, counts[axis], rank - 1 - axis) * window.stride[axis]
        for axis in range(rank)
    ]
    flat = flat_positions(places, padded)
    zeros = x.graph.as_value(0, x.dtype).expand(bounded([math.prod(padded), planes]))
    y = op.Scatter("add")(zeros, flat.reshape(flat.size), x.reshape(planes, flat.size).transpose(1, 0))
    y = y.transpose(1, 0).reshape(*image.shape[:2], *padded)
    return y.pad(*([0, 0, *(-amount for amount in side)] for side in (before, after)))
