"""Layers that add or multiply by normal noise. They follow `pylayers.manual_seed`."""

from __future__ import annotations

import builtins
import math

from ..._graph import Value
from ..._types import Array
from ...ops._compute import copy, elementwise
from ...ops._random import normal
from .._core.arguments import number
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._tables.arithmetic import PairLayer
from .dropout import Masked, probability

__all__ = ["GaussianDropout", "GaussianNoise", "GaussianSampler", "WhiteNoise"]


class GaussianDropout(Masked):
    """In training, multiplies each element by normal noise of mean 1 and variance ``rate / (1 - rate)``."""

    def __init__(self, rate: builtins.float) -> None:
        self.rate = probability("rate", rate)

    def _factor(self, x: Array) -> Array | builtins.float:
        rate = probability("rate", self.rate)
        return normal(x.shape, x.dtype, 1, math.sqrt(rate / (1 - rate))) if self.train else 1

    def _describe(self, x: Value) -> Value:
        probability("rate", self.rate)
        return x


class WhiteNoise(Layer):
    """In training, adds normal noise to each element. Evaluation adds the `mean`."""

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, mean: builtins.float = 0, stdev: builtins.float = 0.1) -> None:
        if not number("the standard deviation", stdev) >= 0:
            raise ValueError(f"expected a standard deviation of at least 0, got {stdev}")
        self.mean, self.std = number("mean", mean), float(stdev)

    def _forward(self, x: Array) -> Array:
        if not self.train:
            return elementwise("shift", x, settings=(self.mean,))
        noise = normal(x.shape, x.dtype, self.mean, self.std)
        return elementwise("add", x, noise, out=noise if x.flags.c_contiguous else None)

    def _describe(self, x: Value) -> Value:
        return x + self.mean if self.mean else x

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy if self._may_overwrite_gradient(dy) else copy(dy)


class GaussianNoise(WhiteNoise):
    """:class:`WhiteNoise` with a mean of 0."""

    def __init__(self, stddev: builtins.float) -> None:
        super().__init__(0, stddev)


class GaussianSampler(PairLayer):
    """Draws from the normal distributions ``[mean, log variance]``, in evaluate mode too.

    The sample is the mean plus scaled standard noise, so both get gradients, as a variational autoencoder needs.
    """

    _donates = OUTPUT

    def _forward(self, x: list[Array]) -> Array:
        mean, log_variance = x
        if mean.shape != log_variance.shape:
            raise ValueError(f"expected two arrays of one shape, got {mean.shape} and {log_variance.shape}")
        self._saved = elementwise("deviation", log_variance, normal(mean.shape, mean.dtype))
        return elementwise("add", mean, self._saved)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [copy(dy), elementwise("scaled_product", dy, self._saved, settings=(0.5,))]
