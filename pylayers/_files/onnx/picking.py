"""The ONNX forms of layers that pick rows or elements by their input's values."""

from typing import Any

import numpy as np
from onnx import TensorProto

from ... import nn
from .arithmetic import from_zero
from .tracing import Trace, Value, form


def _weighted_rows(rows: Value, values: Value, bias: Any) -> Value:
    """From (..., n, outputs) and (..., n) to (..., outputs)."""
    sums = (rows * values.op("Unsqueeze", [-1])).sum(-2, keep=False)
    return sums if bias is None else sums + bias


def _batch_of(trace: Trace, samples: list[Value]) -> Value:
    return trace.op("Concat", *(sample.op("Unsqueeze", [0]) for sample in samples), axis=0)


@form(nn.SparseLinear)
def _sparse_linear(trace: Trace, m: Any, x: Any, y: Value) -> Value:
    if isinstance(x, list):
        return _batch_of(trace, [_sparse_linear(trace, m, sample, y) for sample in x])
    if len(m.weight.T) > 2**24:
        raise ValueError("it has no ONNX form with more inputs than float32 can number")
    keys, values = (x.real().op("Gather", np.array(column), axis=-1) for column in (0, 1))
    keys = values.op("Equal", 0).where(not m.zeroBased, keys)  # padding may have any index
    return _weighted_rows(trace.op("Gather", m.weight.T, from_zero(m, keys.like(x.real()))), values, m.bias)


@form(nn.IndexLinear)
def _index_linear(trace: Trace, m: Any, x: list[Any], y: Value) -> Value:
    if len(x) == 3:
        raise ValueError("it has no ONNX form with sizes; give matrices of keys and values, padded with values of 0")
    if isinstance(x[0], list):
        return _batch_of(trace, [_index_linear(trace, m, list(pair), y) for pair in zip(*x, strict=True)])
    keys, values = from_zero(m, x[0]) + np.array(m.keysOffset, np.int64), x[1].real()
    if m._leading:
        largest, inverse, shift = (trace.op("Gather", m.weight[:, column], keys) for column in (0, 1, 3))
        values = (values.op("Abs") > largest).where(values.op("Sign"), values * inverse) + shift
    return _weighted_rows(trace.op("Gather", m.weight[:, m._leading :], keys), values, m.bias)


@form(nn.Kmeans)
def _kmeans(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    gaps = x.real().op("Unsqueeze", [1]) - m.weight
    nearest = (gaps * gaps).sum(2, keep=False).op("ArgMin", axis=1, keepdims=0)
    return nearest.op("Cast", to=TensorProto.FLOAT) + (not m.zeroBased)


@form(nn.TemporalDynamicKMaxPooling)
def _largest(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    x.fixed(-2)
    count = list(y.fixed(-2))
    places = trace.ops("TopK", 2, x.real(), count, axis=-2)[1]
    return x.real().op("GatherElements", trace.ops("TopK", 2, places, count, axis=-2, largest=0)[0], axis=-2)
