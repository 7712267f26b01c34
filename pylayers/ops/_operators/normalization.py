"""Normalisation, as in evaluate mode. Each weight and bias is a vector, or None."""

from __future__ import annotations

import math
from typing import Any

from ..._types import Array
from .._compute import contiguous, elementwise, reshaped, rows, scaled, sum_axis, sum_to
from .._sizes import Dimension
from .operator import Gradients, Operator, Type, check_shape, float_type


def _along_channels(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _scale_and_shift(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else elementwise("multiply", x, weight)
    return x if bias is None else elementwise("add", x, bias)


def _affine_gradients(dy: Array, normal: Array, weight: Array | None, bias: Array | None) -> Gradients:
    """Those of `_scale_and_shift`, with the weight's and the bias's as vectors."""
    return [
        dy if weight is None else elementwise("multiply", dy, weight),
        None if weight is None else sum_to(elementwise("multiply", dy, normal), weight.shape).ravel(),
        None if bias is None else sum_to(dy, bias.shape).ravel(),
    ]


def _inverse_deviation(variance: Array, eps: float) -> Array:
    return elementwise("inverse_length", variance, settings=(eps, 0))


def _row_means(matrix: Array) -> Array:
    return sum_axis(matrix, 1, 1 / max(matrix.shape[1], 1))


class _StandardRows:
    """The rows of a matrix, less their means if `centred`, over their root mean squares."""

    def __init__(self, matrix: Array, eps: float, centred: bool = True) -> None:
        self.centred = centred
        if centred:
            matrix = elementwise("subtract", matrix, _row_means(matrix))
            matrix = elementwise("subtract", matrix, _row_means(matrix))  # what rounding left of a large mean
        self.factors = _inverse_deviation(_row_means(elementwise("square", matrix)), eps)
        self.values = elementwise("multiply", matrix, self.factors)

    def gradient(self, dy: Array) -> Array:
        dx = elementwise("less_product", dy, self.values, _row_means(elementwise("multiply", dy, self.values)))
        return elementwise(
            "multiply", elementwise("subtract", dx, _row_means(dy)) if self.centred else dx, self.factors
        )


class LayerNormalization(Operator):
    """Over the last axis. Without `centred` the mean stays, which makes it ONNX's RMSNormalization."""

    eps: float
    centred: bool = True

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        if not x.shape:
            raise ValueError("expected an input with at least one axis")
        check_shape("a weight", weight, x.shape[-1:])
        check_shape("a bias", bias, x.shape[-1:])
        return Type(x.shape, float_type(x, weight, bias))

    def compute(self, x: Array, weight: Array | None, bias: Array | None) -> Array:
        return reshaped(_scale_and_shift(_StandardRows(rows(x), self.eps, self.centred).values, weight, bias), x.shape)

    def gradient(self, dy: Array, y: Array, x: Array, weight: Array | None, bias: Array | None) -> Gradients:
        standard = _StandardRows(rows(x), self.eps, self.centred)
        dnormal, *others = _affine_gradients(rows(dy), standard.values, weight, bias)
        return [reshaped(standard.gradient(dnormal), x.shape), *others]  # type: ignore[arg-type]


def _check_channels(x: Any, **vectors: Any) -> Type:
    if len(x.shape) < 2:
        raise ValueError(f"expected an input of shape (N, C, ...), got {x.shape}")
    for name, vector in vectors.items():
        check_shape(f"a {name}", vector, x.shape[1:2])
    return Type(x.shape, float_type(x, *vectors.values()))


class GroupNormalization(Operator):
    """Over each of `groups` runs of channels in each sample of (N, C, ...), with a weight and bias per channel."""

    groups: Dimension
    eps: float

    def infer(self, x: Any, weight: Any, bias: Any) -> Type:
        result = _check_channels(x, weight=weight, bias=bias)
        if self.groups < 1 or x.shape[1] % self.groups:
            raise ValueError(f"expected channels that divide into {self.groups} groups, got shape {x.shape}")
        return result

    def _grouped(self, x: Array) -> Array:
        return contiguous(x).reshape(len(x) * self.groups, math.prod(x.shape[1:]) // self.groups)

    def compute(self, x: Array, *affine: Array | None) -> Array:
        normal = _StandardRows(self._grouped(x), self.eps).values.reshape(x.shape)
        return _scale_and_shift(normal, *(None if vector is None else _along_channels(vector, x) for vector in affine))

    def gradient(self, dy: Array, y: Array, x: Array, *affine: Array | None) -> Gradients:
        standard = _StandardRows(self._grouped(x), self.eps)
        weight, bias = (None if vector is None else _along_channels(vector, x) for vector in affine)
        dnormal, *others = _affine_gradients(dy, standard.values.reshape(x.shape), weight, bias)
        return [standard.gradient(self._grouped(dnormal)).reshape(x.shape), *others]  # type: ignore[arg-type]


class BatchNormalization(Operator):
    """Each channel of (N, C, ...), by a given mean and variance."""

    eps: float

    def infer(self, x: Any, weight: Any, bias: Any, mean: Any, variance: Any) -> Type:
        return _check_channels(x, weight=weight, bias=bias, mean=mean, variance=variance)

    def _standardize(self, x: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        factors = _along_channels(_inverse_deviation(variance, self.eps), x)
        return elementwise("multiply", elementwise("subtract", x, _along_channels(mean, x)), factors), factors

    def compute(self, x: Array, weight: Array | None, bias: Array | None, mean: Array, variance: Array) -> Array:
        affine = (None if vector is None else _along_channels(vector, x) for vector in (weight, bias))
        return _scale_and_shift(self._standardize(x, mean, variance)[0], *affine)

    def gradient(self, dy: Array, y: Array, x: Array, *vectors: Any) -> Gradients:
        normal, factors = self._standardize(x, *vectors[2:])
        weight, bias = (None if vector is None else _along_channels(vector, x) for vector in vectors[:2])
        dnormal, *others = _affine_gradients(dy, normal, weight, bias)
        dx = elementwise("multiply", dnormal, factors)  # type: ignore[arg-type]
        along_normal = sum_to(elementwise("multiply", dx, normal), factors.shape)
        dvariance = elementwise("scaled_product", along_normal, factors, settings=(-0.5,))
        return [dx, *others, scaled(sum_to(dx, factors.shape), -1).ravel(), dvariance.ravel()]
