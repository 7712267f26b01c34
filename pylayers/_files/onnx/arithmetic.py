"""The ONNX forms of element-wise, dense and reducing layers. In each, `m` is the module; see `tracing.Form`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from ... import nn
from ..._trees import map_leaves
from ...nn._core.arguments import resolve_axis
from ..torch7 import layers as torch7
from .tracing import Trace, Value, form


def _softplus(x: Value) -> Value:
    """In a form that overflows in no runtime."""
    return x.op("Relu") + x.op("Abs").op("Neg").op("Softplus")


def _gelu(m: Any, x: Value) -> Value:
    if m.approximate == "none":
        return x * 0.5 * ((x / math.sqrt(2)).op("Erf") + 1)
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1)


def _dropout(m: Any, x: Value) -> Value:
    if m.stochastic_inference:
        raise ValueError("it has no ONNX form with stochasticInference")
    return x if m.v2 else x * (1 - m.p)


def _scaling(m: Any, x: Value) -> Value:
    scaled = x if m.weight is None else x * m._fitted(m.weight, x.example)
    return scaled if m.bias is None else scaled + m._fitted(m.bias, x.example)


def _s_shaped(m: Any, x: Value) -> Value:
    left, right = (x - m.tLeft) * m.aLeft + m.tLeft, (x - m.tRight) * m.aRight + m.tRight
    return (x < m.tRight).where((x > m.tLeft).where(x, left), right)


def _linear(m: Any, x: Value) -> Value:
    if x.ndim == 2:
        return x.op("Gemm", m.weight, m.bias, transB=1)
    return x @ m.weight.T if m.bias is None else x @ m.weight.T + m.bias


def _partial_linear(m: Any, x: Value) -> Value:
    chosen = slice(None) if m.partition is None else m._chosen(m.partition)
    return x @ m.weight[chosen].T + (0 if m.bias is None else m.bias.reshape(-1)[chosen])


def _norm(x: Value, p: float, axis: int, eps: float = 0) -> Value:
    if p == math.inf:
        return x.op("Abs").op("ReduceMax", axes=[axis]) + eps
    total = (x * x if p == 2 else x.op("Abs") ** p).sum(axis)
    total = total + eps if eps else total
    return total.op("Sqrt") if p == 2 else total ** (1 / p)


def _feature_pooling(m: Any, x: Value) -> Value:
    axis = int(m.batch_mode)
    places = np.arange(0, x.fixed(axis)[0] - m.width + 1, m.stride)[:, None] + np.arange(m.width)
    return _norm(x.op("Gather", places, axis=axis), m.power, axis + 1).op("Squeeze", [axis + 1])


def _unit(x: Value) -> Value:
    return x / _norm(x, 2, -1).op("Max", 1e-12)


def _euclidean(m: Any, x: Value) -> Value:
    gaps = x.op("Unsqueeze", [-1]) - m.weight
    return _norm(gaps * m.diagCov if hasattr(m, "diagCov") else gaps, 2, -2).op("Squeeze", [-2])


def _layer_normalization(m: Any, x: Value) -> Value:
    weight = np.ones(m.nOutput) if m.weight is None else m.weight
    return x.op("LayerNormalization", weight, m.bias, epsilon=m.eps / m.nOutput)


def _rms_norm(m: Any, x: Value) -> Value:
    return (x / ((x * x).op("ReduceMean", axes=[-1]) + m.eps).op("Sqrt")) * (1 if m.weight is None else m.weight)


def _gated(m: Any, x: Value) -> Value:
    values, gates = x.trace.ops("Split", 2, x, axis=m._axis_in(x.example.shape))
    return values * gates.op("Sigmoid")


def _softmax(m: Any, x: Value) -> Value:
    return x.op("LogSoftmax" if m._logarithm else "Softmax", axis=m._axis_of(x.example))


def _instance_softmax(m: Any, x: Value) -> Value:
    rows = x.op("Flatten", axis=m._axis_of(x.example))
    return rows.op("LogSoftmax" if m._logarithm else "Softmax", axis=1).reshape_as(x)


def is_unlike(x: Value, padding: float) -> Value:
    """1 for each step of (N, T, ...) that is not all `padding`, and 0 for the others."""
    differs = x.op("Equal", padding).op("Not").op("Cast", to=TensorProto.FLOAT)
    return differs.op("ReduceMax", axes=list(range(2, x.ndim))) if x.ndim > 2 else differs


def _plain(kind: str) -> Callable[[Any, Value], Value]:
    return lambda m, x: x.op(kind)


# Layers from one array to one array.
_UNARY: dict[type, Callable[[Any, Value], Value]] = {
    **{getattr(nn, kind): _plain(kind) for kind in ("Abs", "Exp", "Log", "Sigmoid", "Sqrt", "Tanh")},
    **dict.fromkeys([nn.Add, nn.CAdd, nn.CMul, nn.Mul, nn.Scale], _scaling),
    **dict.fromkeys([nn.ActivityRegularization, nn.GaussianDropout, nn.GradientReversal], lambda m, x: x),
    **dict.fromkeys([nn.L1Penalty, torch7.TotalVariation], lambda m, x: x),
    **dict.fromkeys([nn.Euclidean, nn.WeightedEuclidean], _euclidean),
    **dict.fromkeys([nn.SoftMax, nn.LogSoftMax], _softmax),
    **dict.fromkeys([torch7.SoftMax, torch7.LogSoftMax], _instance_softmax),
    nn.AddConstant: lambda m, x: x + np.asarray(m.constant_scalar, np.float32),
    nn.BinaryThreshold: lambda m, x: (x > m.th).where(1, 0),
    nn.Cosine: lambda m, x: _unit(x) @ (m.weight.T / np.maximum(np.linalg.norm(m.weight, axis=1), 1e-12)),
    nn.CReLU: lambda m, x: x.op("Concat", x.op("Neg"), axis=int(x.ndim == m.nInputDims + 1)).op("Relu"),
    nn.Dropout: _dropout,
    nn.ELU: lambda m, x: x.op("Elu", alpha=float(m.alpha)),
    nn.FeatureLPPooling: _feature_pooling,
    nn.GatedLinearUnit: _gated,
    nn.GELU: _gelu,
    nn.HardShrink: lambda m, x: x.op("Shrink", lambd=float(m.lambda_)),
    nn.HardSigmoid: _plain("HardSigmoid"),
    nn.HardTanh: lambda m, x: x.op("Clip", m.min_val, m.max_val),
    nn.LayerNormalization: _layer_normalization,
    nn.LeakyReLU: lambda m, x: x.op("LeakyRelu", alpha=float(m.negval)),
    nn.Linear: _linear,
    nn.LogSigmoid: lambda m, x: _softplus(x.op("Neg")).op("Neg"),
    nn.Masking: lambda m, x: x * is_unlike(x, m.maskValue),
    nn.MulConstant: lambda m, x: x * m.constant_scalar,
    nn.Normalize: lambda m, x: x / _norm(x, m.p, -1 if m.axis is None else m.axis, m.eps),
    nn.PartialLinear: _partial_linear,
    nn.PositionalEncoding: lambda m, x: x + m._sinusoids(*x.fixed(-2, -1), np.dtype(np.float32)),
    nn.Power: lambda m, x: x**m.pow,
    nn.PReLU: lambda m, x: x.op("PRelu", m._slopes(x.example)),
    nn.ReLU: _plain("Relu"),
    nn.RMSNorm: _rms_norm,
    nn.RReLU: lambda m, x: x.op("LeakyRelu", alpha=(m.lower + m.upper) / 2),
    nn.SiLU: lambda m, x: x * x.op("Sigmoid"),
    nn.SoftMin: lambda m, x: _softmax(m, x.op("Neg").like(x)),
    nn.SoftPlus: lambda m, x: _softplus(x * m.beta) / m.beta,
    nn.SoftShrink: lambda m, x: x.op("Shrink", lambd=float(m.lambda_), bias=float(m.lambda_)),
    nn.SoftSign: _plain("Softsign"),
    nn.Square: lambda m, x: x * x,
    nn.SReLU: _s_shaped,
    nn.TanhShrink: lambda m, x: x - x.op("Tanh"),
    nn.Threshold: lambda m, x: (x > m.threshold).where(x, m.val),
    nn.WhiteNoise: lambda m, x: x + m.mean,
}


def _turned(x: Value, transpose: bool) -> Value:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if transpose else x


def _bilinear(m: Any, x: list[Value]) -> Value:
    products = x[0].trace.op("Einsum", x[0], m.weight, x[1], equation="...i,oij,...j->...o")
    return products if m.bias is None else products + m.bias


def _mixture(m: Any, x: list[Any]) -> Value:
    gates, experts = x
    if not isinstance(experts, list):
        axis = resolve_axis(experts.example.shape, m.dimension or gates.ndim, m.axis)
        others = [i for i in range(gates.ndim - 1, experts.ndim) if i != axis]
        return (experts * (gates.op("Unsqueeze", others) if others else gates)).sum(axis, keep=False)
    axis = gates.ndim - 1
    shares = [gates.slice(axis, i, i + 1) for i in range(len(experts))]
    shares = [share.reshape(lambda shape: shape[:axis] + (1,) * (experts[0].ndim - axis)) for share in shares]
    return _chained("Add", [share * expert for share, expert in zip(shares, experts, strict=True)])


def _chained(kind: str, values: list[Value]) -> Value:
    return functools.reduce(lambda a, b: a.op(kind, b), values)


# Layers from a table to one array, which is then reshaped as the layer's is.
_COMBINING: dict[type, Callable[[Any, Any], Value]] = {
    nn.Bilinear: _bilinear,
    nn.CAddTable: lambda m, x: _chained("Add", x),
    nn.CAveTable: lambda m, x: _chained("Add", x) / len(x),
    nn.CDivTable: lambda m, x: x[0] / x[1],
    nn.CMaxTable: lambda m, x: _chained("Max", x),
    nn.CMinTable: lambda m, x: _chained("Min", x),
    nn.CMulTable: lambda m, x: _chained("Mul", x),
    nn.CSubTable: lambda m, x: x[0] - x[1],
    nn.MixtureTable: _mixture,
    nn.MM: lambda m, x: _turned(x[0], m.transA) @ _turned(x[1], m.transB),
    nn.MV: lambda m, x: (_turned(x[0], m.trans) @ x[1].op("Unsqueeze", [-1])).op("Squeeze", [-1]),
    nn.CosineDistance: lambda m, x: _per_row(x[0], (_unit(x[0]) * _unit(x[1])).sum(-1)),
    nn.DotProduct: lambda m, x: _per_row(x[0], (x[0] * x[1]).sum(-1)),
    nn.PairwiseDistance: lambda m, x: _per_row(x[0], _norm(x[0] - x[1], m.norm, -1)),
}


def _per_row(x: Value, column: Value) -> Value:
    return column if x.ndim == 1 else column.op("Reshape", [-1])


def _on_reals(function: Callable[[Any, Any], Value], trace: Trace, m: Any, x: Any, y: Value) -> Value:
    return function(m, map_leaves(Value.real, x))


for _cls, _function in (_UNARY | _COMBINING).items():
    form(_cls)(functools.partial(_on_reals, _function))


@form(nn.CAddTensorTable)
def _add_to_each(trace: Trace, m: Any, x: list[Any], y: Any) -> list[Value]:
    return [item.real() + x[0].real() for item in x[1]]


@form(nn.CrossProduct)
def _cross_product(trace: Trace, m: Any, x: list[Value], y: Value) -> Value:
    products = [(a * b).sum(-1) for i, a in enumerate(x) for b in x[i + 1 :]]
    return trace.op("Concat", *products, axis=-1).reshape_as(y)


@form(nn.Sum, nn.Mean, torch7.Sum, nn.Max, nn.Min)
def _reduction(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    keep = int(y.ndim == x.ndim)
    if isinstance(m, (nn.Max, nn.Min)):
        kind = "ReduceMax" if isinstance(m, nn.Max) else "ReduceMin"
        return x.real().op(kind, axes=[m._axis_in(x.example.shape)], keepdims=keep)
    axis = m._axis_of(x.example)
    result = x.real().op("ReduceMean", axes=[axis], keepdims=keep) if m.sizeAverage else x.real().sum(axis, bool(keep))
    return result if y.ndim >= x.ndim - 1 else result.reshape_as(y)


def from_zero(m: Any, x: Value) -> Value:
    indices = x if x.example.dtype == np.int64 else x.op("Cast", to=TensorProto.INT64)
    return indices if m.zeroBased else indices - np.array(1, np.int64)


@form(nn.LookupTable)
def _lookup_table(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    if m.maxNorm is not None:
        m.forward(np.arange(len(m.weight)) + (not m.zeroBased))  # which shortens every row that is too long
    return trace.op("Gather", m.weight, from_zero(m, x))


@form(nn.OneHot)
def _one_hot(trace: Trace, m: Any, x: Value, y: Value) -> Value:
    return from_zero(m, x).op("OneHot", np.array(m.outputSize, np.int64), np.array([0.0, 1.0]))


@form(nn.Index)
def _index(trace: Trace, m: Any, x: list[Value], y: Value) -> Value:
    return x[0].real().op("Gather", from_zero(m, x[1]), axis=m._axis_in(x[0].example.shape))
