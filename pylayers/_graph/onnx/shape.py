"""Operators that view, cut, join, repeat and pad tensors."""

from __future__ import annotations

import math
from itertools import pairwise

from ...ops import _operators as op
from ...ops._sizes import Dimension, broadcast, maximum, minimum, same
from ..value import Value, concat
from .constants import positions
from .table import MAX_ELEMENTS, Context, Integers, Ints, Number, bounded, defines, one_of, single, with_rank

_LONGEST_STEP = 1 << 32  # of a slice. Any longer one also takes a single element, but its stride would overflow.


def chosen_axes(x: Value, axes: Ints | None) -> list[int]:
    """Counted from 0, in the order given. None means all."""
    x.axes(axes)  # refuses one that is there twice
    return list(range(x.ndim) if axes is None else map(x.axis, axes))


@defines("Reshape")
def _reshape(context: Context, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes: list[Dimension] = []
    for axis, size in enumerate(context.integers(shape)):
        if (axis < x.ndim and same(size, x.shape[axis])) or size > 0:
            sizes.append(size)
        elif size == 0 and not allowzero:
            sizes.append(x.shape[x.axis(axis)])
        else:
            sizes.append(int(size))
    return x.reshape(sizes)


@defines("Flatten")
def _flatten(context: Context, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else x.axis(axis)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@defines("Squeeze")
def _squeeze(context: Context, x: Value, axes: Integers = None) -> Value:
    if axes is None:
        return x.reshape([size for size in x.shape if size != 1])
    return x.squeeze(*context.fixed_integers(axes))


@defines("Unsqueeze")
def _unsqueeze(context: Context, x: Value, axes: Integers = None) -> Value:
    return x.unsqueeze(*context.fixed_integers(axes))


@defines("Transpose")
def _transpose(context: Context, x: Value, *, perm: Ints | None = None) -> Value:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@defines("Concat")
def _concat(context: Context, first: Value, *others: Value, axis: int) -> Value:
    return concat([first, *others], first.axis(axis))


@defines("Split")
def _split(
    context: Context, x: Value, split: Integers = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Value]:
    if sizes := context.integers(split, ()):
        return x.split(axis, sizes)
    count, total = context.output_count, x.shape[x.axis(axis)]
    if num_outputs is None:
        return x.split(axis, count)
    if num_outputs != count:
        raise ValueError(f"expected num_outputs to be the number of outputs, {count}, got {num_outputs}")
    longest = (total + count - 1) // count
    ends = [minimum(longest * part, total) for part in range(count)] + [total]
    return [x.narrow(axis, start, end - start) for start, end in pairwise(ends)]


@defines("Slice")
def _slice(
    context: Context,
    x: Value,
    starts: Integers = None,
    ends: Integers = None,
    axes: Integers = None,
    steps: Integers = None,
) -> Value:
    firsts, stops = context.integers(starts), context.integers(ends)
    along = chosen_axes(x, context.fixed_integers(axes, range(len(firsts))))
    strides = context.fixed_integers(steps, [1] * len(firsts))
    if not len(firsts) == len(stops) == len(along) == len(strides):
        raise ValueError(f"expected as many starts, ends, axes and steps, got {firsts}, {stops}, {along}, {strides}")
    for axis, start, stop, step in zip(along, firsts, stops, strides, strict=True):
        if step < 0 and start < -x.shape[axis]:
            start = 0  # where Python would take nothing
        x = x.slice(axis, start, stop, max(-_LONGEST_STEP, min(step, _LONGEST_STEP)))
    return x


@defines("Expand")
def _expand(context: Context, x: Value, shape: Value) -> Value:
    return x.expand(bounded(broadcast(x.shape, context.integers(shape))))


@defines("Tile")
def _tile(context: Context, x: Value, repeats: Value) -> Value:
    counts = bounded(context.integers(repeats))
    if len(counts) != x.ndim:
        raise ValueError(f"expected a number of repeats for each axis of {x.shape}, got {counts}")
    shape = bounded([count * size for count, size in zip(counts, x.shape, strict=True)])
    once: list[Dimension] = []
    repeated: list[Dimension] = []
    for count, size in zip(counts, x.shape, strict=True):
        once += [size] if same(count, 1) else [1, size]
        repeated += [size] if same(count, 1) else [count, size]
    return x.reshape(once).expand(repeated).reshape(shape)


@defines("Pad")
def _pad(
    context: Context,
    x: Value,
    pads: Integers = None,
    value: Number = None,
    axes: Integers = None,
    *,
    mode: str = "constant",
) -> Value:
    one_of("mode", mode, ("constant", "edge", "reflect", "wrap"))
    amounts, along = context.integers(pads), chosen_axes(x, context.fixed_integers(axes, range(x.ndim)))
    if len(amounts) != 2 * len(along):
        raise ValueError(f"expected two pads for each of {len(along)} axes, got {amounts}")
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, start, end in zip(along, amounts, amounts[len(along) :], strict=False):
        before[axis], after[axis] = start, end
    bounded(
        [size + maximum(start, 0) + maximum(end, 0) for size, start, end in zip(x.shape, before, after, strict=True)]
    )
    if mode != "constant":  # what is cropped is not repeated
        cropped = x.pad([minimum(n, 0) for n in before], [minimum(n, 0) for n in after])
        return cropped.pad([maximum(n, 0) for n in before], [maximum(n, 0) for n in after], mode)
    if isinstance(value, Value) and value.size == 0:
        value = None
    if (filler := context.known(value, 0)) is not None:
        return x.pad(before, after, mode, filler)
    inside = context.graph.as_value(True, op.BOOL).expand(x.shape).pad(before, after)
    return inside.where(x.pad(before, after), single(value))  # type: ignore[arg-type]


@defines("CenterCropPad")
def _center_crop_pad(context: Context, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    before, after = [0] * x.ndim, [0] * x.ndim
    for axis, size in zip(chosen_axes(x, axes), context.integers(shape), strict=True):
        extra = size - x.shape[axis]
        before[axis] = extra // 2 if extra >= 0 else -(-extra // 2)
        after[axis] = extra - before[axis]
    bounded(list(map(sum, zip(before, x.shape, after, strict=True))))
    return x.pad(before, after)


@defines("Trilu")
def _trilu(context: Context, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = with_rank("the input", x, 2, math.inf).shape[-2:]
    diagonals = positions(x.graph, columns) - positions(x.graph, rows, 1)
    last = 0 if k is None else single(k)
    return (diagonals >= last if upper else diagonals <= last).where(x, x.graph.as_value(0, x.dtype))


def _check_block(x: Value, blocksize: int, mode: str) -> None:
    with_rank("the input", x, 4)
    one_of("mode", mode, ("DCR", "CRD"))
    if not 0 < blocksize <= MAX_ELEMENTS:
        raise ValueError(f"expected a blocksize from 1 to {MAX_ELEMENTS}, got {blocksize}")


@defines("DepthToSpace")
def _depth_to_space(context: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_block(x, blocksize, mode)
    samples, channels, height, width = x.shape
    channels //= blocksize**2
    if mode == "DCR":
        y = x.reshape(samples, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(samples, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(samples, channels, height * blocksize, width * blocksize)


@defines("SpaceToDepth")
def _space_to_depth(context: Context, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_block(x, blocksize, mode)
    samples, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(samples, channels, height, blocksize, width, blocksize)
    y = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return y.reshape(samples, channels * blocksize**2, height, width)
