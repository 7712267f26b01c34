"""The forms of the operators that make, view, join and pad tensors."""

import numpy as np

from ....ops import _operators as op
from ....ops._sizes import Dimensions, is_static, same
from .writer import Tensor, Writer, writes

_END = np.iinfo(np.int64).max


def _added_ones(shorter: Dimensions, longer: Dimensions) -> list[int]:
    """The axes of one element that `longer` has beyond `shorter`, if the two differ in nothing else."""
    added, rest = [], list(shorter)
    for axis, size in enumerate(longer):
        if rest and same(size, rest[0]):
            rest.pop(0)
        elif same(size, 1):
            added.append(axis)
        else:
            return []
    return [] if rest else added


@writes(op.Reshape)
def _reshape(writer: Writer, operator: op.Reshape, x: Tensor) -> Tensor:
    """With no arithmetic on sizes wherever that can be done, so that other runtimes can infer the shape."""
    if axes := _added_ones(x.shape, operator.shape):
        return x.op("Unsqueeze", axes)
    if axes := _added_ones(operator.shape, x.shape):
        return x.op("Squeeze", axes)
    shape = list(operator.shape)
    if not any(same(size, 0) for size in shape):
        for axis, size in enumerate(shape):
            if not is_static(size):  # 0 repeats the input's size, and -1 takes what is left
                shape[axis] = 0 if axis < x.ndim and same(size, x.shape[axis]) else -1
        if shape.count(-1) <= 1:
            return x.op("Reshape", shape)
    return x.reshape(operator.shape)


@writes(op.Transpose)
def _transpose(writer: Writer, operator: op.Transpose, x: Tensor) -> Tensor:
    return x.transpose(*operator.order)


@writes(op.Slice)
def _slice(writer: Writer, operator: op.Slice, x: Tensor) -> Tensor:
    size, start, step = x.shape[operator.axis], operator.start, operator.step
    stop = start + operator.count * step
    if step < 0:
        stop -= size  # from the end, since a stop of -1 would mean the last element
        stop = -_END if same(stop, -1 - size) else stop
    elif same(stop, size):
        stop = _END
    if not is_static(start) and is_static(start - size) and start - size < 0:
        start -= size
    return x.op("Slice", [start], [stop], [operator.axis], None if step == 1 else [step])


@writes(op.Expand)
def _expand(writer: Writer, operator: op.Expand, x: Tensor) -> Tensor:
    return x.op("Expand", list(operator.shape))


@writes(op.Concat)
def _concat(writer: Writer, operator: op.Concat, *parts: Tensor) -> Tensor:
    return writer.op("Concat", *parts, axis=operator.axis)


@writes(op.Pad)
def _pad(writer: Writer, operator: op.Pad, x: Tensor) -> Tensor:
    if operator.mode != "wrap":
        value = np.array(operator.value, x.dtype) if operator.mode == "constant" else None
        return x.op("Pad", [*operator.before, *operator.after], value, mode=operator.mode)
    shape = x.shape
    for axis in operator.axes():  # Pad has this mode only from opset 19 on
        ends = -operator.before[axis], shape[axis] + operator.after[axis], 1
        x = x.op("Gather", writer.op("Range", *map(writer.scalar, ends)).op("Mod", [shape[axis]]), axis=axis)
    return x


@writes(op.Sizes)
def _sizes(writer: Writer, operator: op.Sizes) -> Tensor:
    sizes = writer.sizes(operator.values)
    sizes = sizes if len(operator.shape) == 1 else sizes.reshape(operator.shape)
    return sizes if operator.dtype == np.int64 else sizes.cast(operator.dtype)


@writes(op.Range)
def _range(writer: Writer, operator: op.Range) -> Tensor:
    return writer.op("Range", *map(writer.scalar, (0, operator.count, 1)))


@writes(op.Random)
def _random(writer: Writer, operator: op.Random) -> Tensor:
    names = ("mean", "scale") if operator.distribution == "normal" else ("low", "high")
    like = writer.op("Expand", np.zeros((), operator.dtype), list(operator.shape))
    return like.op(
        f"Random{operator.distribution.title()}Like", **dict(zip(names, map(float, operator.settings), strict=True))
    )
