import math

import numpy as np
from support import Case, uniform

from pylayers import nn


def pointwise(make, formula, low=-3, high=3, **options):
    return Case(
        make,
        uniform(low, high, (2, 3, 4, 5)),
        lambda m, x: formula(x),
        large=uniform(low, high, (301, 257)),
        empty=(0, 3),
        **options,
    )


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def graded_slopes():
    layer = nn.PReLU(3)
    layer.weight[:] = 0.1, -0.5, 2
    return layer


def sloped(m, x):
    return np.where(x > 0, x, x * m.weight[:, None, None])


def gated(x, gate):
    return x / (1 + np.exp(-gate))


CASES = [
    pointwise(nn.HardSigmoid, lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    pointwise(nn.Abs, np.abs),
    pointwise(nn.ELU, lambda x: np.where(x > 0, x, np.expm1(x))),
    pointwise(lambda: nn.ELU(0.3, True), lambda x: np.where(x > 0, x, 0.3 * np.expm1(x))),
    pointwise(nn.ReLU, lambda x: np.maximum(x, 0)),
    pointwise(lambda: nn.ReLU(True), lambda x: np.maximum(x, 0)),
    pointwise(lambda: nn.LeakyReLU(0.2, True), lambda x: np.where(x > 0, x, 0.2 * x)),
    pointwise(lambda: nn.LeakyReLU(-0.5, True), lambda x: np.where(x > 0, x, -0.5 * x)),
    pointwise(lambda: nn.Threshold(0.5, -1, True), lambda x: np.where(x > 0.5, x, -1)),
    pointwise(lambda: nn.Threshold(0.5, 2, True), lambda x: np.where(x > 0.5, x, 2)),
    pointwise(lambda: nn.HardTanh(-0.3, 1.4, True), lambda x: np.clip(x, -0.3, 1.4)),
    pointwise(nn.Tanh, np.tanh),
    pointwise(nn.Sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    pointwise(lambda: nn.SoftPlus(2.5), lambda x: np.logaddexp(0, 2.5 * x) / 2.5),
    pointwise(nn.Exp, np.exp),
    pointwise(nn.Log, np.log, 0.1, 5),
    pointwise(nn.GELU, lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2, -6, 6),
    pointwise(lambda: nn.GELU("tanh"), lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
    pointwise(nn.SiLU, lambda x: x / (1 + np.exp(-x))),
    pointwise(nn.HardSwish, lambda x: x * np.clip(x + 3, 0, 6) / 6, -5, 5),
    pointwise(nn.Mish, lambda x: x * np.tanh(np.logaddexp(0, x)), -8, 8),
    pointwise(lambda: nn.MulConstant(-1.5), lambda x: -1.5 * x),
    pointwise(lambda: nn.Negative(True), np.negative),
    pointwise(lambda: nn.AddConstant(0.7, True), lambda x: x + 0.7),
    Case(
        lambda: nn.AddConstant([1.0, 2, 3]),
        (3, 3),
        lambda m, x: x + np.arange(1, 4),
        large=(3001, 3),
        refuses=((3, 1), ()),
    ),
    pointwise(lambda: nn.Clamp(0.2, 1.1), lambda x: np.clip(x, 0.2, 1.1)),
    pointwise(lambda: nn.ReLU6(True), lambda x: np.clip(x, 0, 6), -3, 9),
    pointwise(lambda: nn.HardShrink(0.7), lambda x: x * (abs(x) > 0.7)),
    pointwise(nn.SoftShrink, lambda x: x - np.clip(x, -0.5, 0.5)),
    pointwise(nn.SoftSign, lambda x: x / (1 + abs(x))),
    pointwise(nn.TanhShrink, lambda x: x - np.tanh(x)),
    pointwise(nn.LogSigmoid, lambda x: -np.logaddexp(0, -x)),
    pointwise(lambda: nn.BinaryThreshold(0.5, True), lambda x: 1.0 * (x > 0.5)),
    pointwise(nn.Square, np.square),
    pointwise(nn.Sqrt, np.sqrt, 0.1, 5),
    pointwise(lambda: nn.Power(7), lambda x: x**7),
    pointwise(lambda: nn.Power(-1.5), lambda x: x**-1.5, 0.3, 5),
    pointwise(nn.PReLU, lambda x: np.where(x > 0, x, x / 4)),
    Case(graded_slopes, (3, 3, 4, 5), sloped, large=(9, 3, 50, 60), empty=(0, 3), refuses=((3, 4), ())),
    pointwise(lambda: nn.RReLU(0.1, 0.5, True).evaluate(), lambda x: np.where(x > 0, x, 0.3 * x)),
    Case(nn.RReLU, (3, 4, 5), lambda m, x: np.where(x > 0, x, np.clip(m.output, x / 3, x / 8)), large=(301, 257)),
    Case(lambda: nn.CReLU(3), (2, 3, 4, 5), lambda m, x: np.maximum(np.hstack([x, -x]), 0), large=(3, 7, 50, 60)),
    Case(nn.GatedLinearUnit, (3, 8), lambda m, x: gated(*np.split(x, 2, -1)), large=(301, 258), refuses=((3, 7),)),
    Case(
        lambda: nn.GatedLinearUnit(2),
        (2, 4, 3),
        lambda m, x: gated(*np.split(x, 2, 1)),
        large=(90, 4, 257),
        empty=(0, 4, 3),
    ),
    pointwise(lambda: nn.GradientReversal(0.3), lambda x: x, differentiable=False, returns_view=True),
    pointwise(nn.ZeroGrad, lambda x: x, differentiable=False, returns_view=True),
    pointwise(lambda: nn.L1Penalty(0.1, True), lambda x: x, differentiable=False, returns_view=True),
    Case(nn.SoftMin, (3, 7), lambda m, x: softmax(-x, 1), large=(700, 90), empty=(0, 4)),
    Case(nn.SpatialSoftMax, (2, 3, 4, 5), lambda m, x: softmax(x, 1)),
    Case(nn.SpatialLogSoftMax, (3, 4, 5), lambda m, x: np.log(softmax(x, 0))),
    Case(nn.SoftMax, (3, 37), lambda m, x: softmax(x, 1), large=(700, 90), empty=(0, 4), refuses=((), (1,) * 5)),
    Case(nn.SoftMax, (3, 4, 5), lambda m, x: softmax(x, 0), large=(3, 7, 50, 60)),
    Case(lambda: nn.LogSoftMax(axis=-1), (2, 3, 5), lambda m, x: np.log(softmax(x, -1)), large=(9, 5000)),
    Case(nn.LogSoftMax, (2, 3, 4, 5), lambda m, x: np.log(softmax(x, 1)), large=(3, 7, 50, 60), empty=(0, 3, 2, 2)),
]
