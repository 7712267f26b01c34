"""The ONNX forms of containers, and of the layers that only move elements."""

from typing import Any

import numpy as np
from onnx import helper

from ... import nn, torch7
from ..._trees import map_leaves
from ...nn._core.arguments import resolve_axis
from ...nn._shape.reshaping import Reshaping
from .arithmetic import is_unlike
from .tracing import Trace, Value, form, leaves


@form(nn.Sequential, nn.Decorator, nn.DontCast, nn.NaN, nn.Profile)
def _sequential(trace: Trace, m: Any, x: Any, y: Any) -> Any:
    for position in range(len(m.modules)):
        x = trace.child(m, position, x)
    return x


@form(nn.ConcatTable)
def _branches(trace: Trace, m: Any, x: Any, y: Any) -> list[Any]:
    return [trace.child(m, position, x) for position in range(len(m.modules))]


@form(nn.ParallelTable, nn.MapTable)
def _each_item(trace: Trace, m: Any, x: list[Any], y: Any) -> list[Any]:
    return [trace.child(m, 0 if getattr(m, "shared", False) else position, item) for position, item in enumerate(x)]


@form(nn.Graph)
def _graph(trace: Trace, m: Any, x: Any, y: Any) -> Any:
    values = [x] if m.nInputs == 1 else list(x)

    def chosen(numbers: list[int]) -> Any:
        return values[numbers[0]] if len(numbers) == 1 else [values[number] for number in numbers]

    for position, sources in enumerate(m.sources):
        values.append(trace.child(m, position, chosen(sources)))
    return chosen(m.outputs)


@form(nn.JoinTable)
def _join(trace: Trace, m: Any, x: list[Value], y: Value) -> Value:
    """The smaller outputs of a DepthConcat are centred."""
    axis, parts = m._axis_in(x[0].example.shape), []
    for part in x:
        gaps = [
            (full - own) * (i != axis)
            for i, (full, own) in enumerate(zip(y.example.shape, part.example.shape, strict=True))
        ]
        part = part.real() if y.example.dtype.kind == "f" else part
        parts.append(
            part.op("Pad", [gap // 2 for gap in gaps] + [gap - gap // 2 for gap in gaps]) if any(gaps) else part
        )
    return trace.op("Concat", *parts, axis=axis)


form(nn.Concat)(lambda trace, m, x, y: _join(trace, m, _branches(trace, m, x, y), y))
form(nn.Tile)(lambda trace, m, x, y: _join(trace, m, [x] * m.copies, y))


@form(nn.Parallel)
def _parallel(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    axis = resolve_axis(x.example.shape, m.inputDimension, m.inputAxis)
    return _join(trace, m, [trace.child(m, i, trace.run(nn.Select(axis + 1, i + 1), x)) for i in range(len(m))], y)


def _as_one_batch(trace: Trace, m: Any, x: Value, y: Value, leading: int) -> Value:
    return trace.child(m, 0, x.reshape(lambda shape: (-1, *shape[leading:]))).reshape_as(y)


@form(nn.Bottle)
def _bottle(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    leading = x.ndim - m.nInputDims + 1
    return trace.child(m, 0, x) if leading < 2 else _as_one_batch(trace, m, x, y, leading)


@form(nn.TimeDistributed)
def _time_distributed(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    result = _as_one_batch(trace, m, x, y, 2)
    return result * is_unlike(x.real(), 0).op("Reshape", [0, 0, *[1] * (y.ndim - 2)]) if m.maskZero else result


@form(nn.Highway)
def _highway(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    gate, hidden = trace.child(m, 0, x).op("Sigmoid"), trace.child(m, 1, x)
    return gate * (trace.child(m, 2, hidden) if len(m.modules) > 2 else hidden) + (1 - gate) * x.real()


form(nn.WeightNorm)(lambda trace, m, x, y: trace.run(m.module, x))
form(nn.Identity, nn.Contiguous, nn.PrintSize)(lambda trace, m, x, y: x)
form(Reshaping)(lambda trace, m, x, y: x.reshape_as(y))
form(nn.Reverse)(lambda trace, m, x, y: x.reverse(m._axis_in(x.example.shape)))
form(nn.ExpandSize)(lambda trace, m, x, y: x.op("Expand", [size or 1 for size in y.shape]))


@form(nn.Constant)
def _constant(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    value = np.asarray(m.value, np.float32)
    if y.ndim == value.ndim:
        return trace.op("Identity", value)
    return trace.op("Expand", value, x.op("Shape", end=1).op("Concat", list(value.shape), axis=0))


@form(nn.Copy)
def _copy(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    is_real = y.example.dtype.kind == "f"
    return x.real() if is_real else x.op("Cast", to=helper.np_dtype_to_tensor_dtype(y.example.dtype))


@form(nn.SelectTable, nn.NarrowTable, nn.FlattenTable, nn.ZipTable, nn.ZipTableOneToMany, torch7.ReverseTable)
def _regroup(trace: Trace, m: Any, x: Any, y: Any) -> Any:
    """The layer regroups the values' numbers."""
    values = leaves(x)
    numbers = m.forward(map_leaves(lambda value: np.array([values.index(value)]), x))
    return map_leaves(lambda number: values[int(number[0])], numbers)


@form(nn.Transpose)
def _transpose(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    order = list(range(x.ndim))
    for a, b in m._swaps(x.example.shape):
        order[a], order[b] = order[b], order[a]
    return x.transpose(*order)


@form(nn.Narrow, nn.Select)
def _slice(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    axis = m._axis_in(x.example.shape)
    stretches = {m._stretch(example.shape[axis]) for example in x.examples}
    if len(stretches) > 1:
        x.fixed(axis)
    return x.slice(axis, *stretches.pop()).reshape_as(y)


@form(nn.SplitTable, nn.BifurcateSplitTable)
def _split(trace: Trace, m: Any, x: Value, y: list[Value]) -> list[Value]:
    axis = m._axis_in(x.example.shape)
    lengths = [1] * len(y) if isinstance(m, nn.SplitTable) else [part.fixed(axis)[0] for part in y]
    parts = trace.ops("Split", len(y), x, lengths, axis=axis)
    return [part.reshape_as(expected) for part, expected in zip(parts, y, strict=True)]


@form(nn.Pack)
def _pack(trace: Trace, m: Any, x: Any, y: Value) -> Value:
    return trace.op("Concat", *(item.op("Unsqueeze", [m._saved]) for item in leaves(x)), axis=m._saved)


@form(nn.Replicate)
def _replicate(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    return x.op("Unsqueeze", [m._saved]).op("Expand", [size or 1 for size in y.shape])


@form(nn.Padding)
def _padding(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    axis, inset = m._axis_in(x.example.shape), m.index - (not m.zeroBased)

    def padded(part: Value, side: int) -> Value:
        pads = [abs(m.pad) * (i == axis + side * x.ndim) for i in range(2 * x.ndim)]
        return part.real().op("Pad", pads, float(m.value))

    if not inset:
        return padded(x, m.pad > 0)
    cut = -inset if m.pad > 0 else inset
    return padded(x.slice(axis, 0, cut), 1).op("Concat", x.real().slice(axis, cut), axis=axis)


@form(nn.Convert)
def gathered(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    """For a layer that picks elements of each sample: running it on their positions shows which."""
    if None in x.shape[1:] + y.shape[1:] or (x.shape[0] is None) != (y.shape[0] is None):
        raise ValueError("it has no ONNX form unless the batch is the first dimension")
    positions = (
        m.double().forward(np.arange(x.example.size, dtype=np.float64).reshape(x.example.shape)).astype(np.int64)
    )
    if x.shape[0] is None:
        return x.real().op("Flatten").op("Gather", positions[0], axis=1)
    return x.real().op("Reshape", [-1]).op("Gather", positions)
