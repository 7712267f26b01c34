"""Layers that are random in training mode. They follow `pylayers.manual_seed`."""

from __future__ import annotations

import builtins
import math
from typing import ClassVar, Self

from .._types import Array, Shape
from ..ops._compute import bernoulli, copy, each, scaled
from ..ops._random import normal
from ._arguments import number
from ._layer import Layer, expect_rank
from ._table_arithmetic import PairLayer

__all__ = [
    "Dropout",
    "GaussianDropout",
    "GaussianNoise",
    "GaussianSampler",
    "SpatialDropout",
    "SpatialDropout1D",
    "SpatialDropout2D",
    "SpatialDropout3D",
    "VolumetricDropout",
    "WhiteNoise",
]


class Masked(Layer):
    """A layer that multiplies its input and its gradient by one factor: a random array, or a number."""

    _output_is_spare = _gradient_is_spare = True

    def _factor(self, x: Array) -> Array | builtins.float:
        raise NotImplementedError

    def _forward(self, x: Array) -> Array:
        self._saved = self._factor(x)
        return _times(x, self._saved, self._may_overwrite(x))

    def _backward(self, x: Array, dy: Array) -> Array:
        return _times(dy, self._saved, self._may_overwrite_gradient(dy))


class Dropout(Masked):
    """In training, zeroes each element with probability `p` and divides the others by ``1 - p``.

    With `v1`, nothing is divided, and evaluation multiplies by ``1 - p`` instead. `stochasticInference` keeps dropping
    in evaluate mode.
    """

    def __init__(
        self, p: builtins.float = 0.5, v1: bool = False, inplace: bool = False, stochasticInference: bool = False
    ) -> None:
        self.setp(p)
        self.v2, self.inplace, self.stochastic_inference = not v1, bool(inplace), bool(stochasticInference)

    def setp(self, p: builtins.float) -> Self:
        """Change the probability of dropping."""
        self.p = _probability("p", p)
        return self

    def _mask_shape(self, x: Array) -> Shape:
        return x.shape

    def _factor(self, x: Array) -> Array | builtins.float:
        kept, shape = 1 - _probability("p", self.p), self._mask_shape(x)
        if kept < 1 and (self.train or self.stochastic_inference):
            return bernoulli(shape, x.dtype, kept, 1 / kept if self.v2 else 1)
        return 1 if self.v2 else kept


class FeatureDropout(Dropout):
    """Drops whole features. As in both Torch7 and BigDL, nothing is divided, and evaluation multiplies by ``1 - p``."""

    _places: ClassVar[tuple[str, ...]]  # the dimensions over which a feature extends
    format = "NCHW"

    def __init__(self, p: builtins.float = 0.5, stochasticInference: bool = False) -> None:
        super().__init__(p, v1=True, stochasticInference=stochasticInference)

    def _mask_shape(self, x: Array) -> Shape:
        count, places = len(self._places), ", ".join(self._places)
        if self.format == "NCHW":
            expect_rank(x, count + 1, count + 2, form=f"([N,] C, {places})")
            return x.shape[:-count] + (1,) * count
        expect_rank(x, count + 1, count + 2, form=f"([N,] {places}, C)")
        return x.shape[: -count - 1] + (1,) * count + x.shape[-1:]

    def _set_format(self, format: str) -> None:
        if format not in ("NCHW", "NHWC"):
            raise ValueError(f'expected format to be "NCHW" or "NHWC", got {format!r}')
        self.format = format


class SpatialDropout(FeatureDropout):
    """In training, zeroes each channel of ``([N,] C, H, W)`` with probability `p`, and leaves the others as they are.

    Evaluation multiplies by ``1 - p``, unless `stochasticInference` keeps it dropping.
    """

    _places = ("H", "W")


class VolumetricDropout(FeatureDropout):
    """:class:`SpatialDropout` for ``([N,] C, T, H, W)``."""

    _places = ("T", "H", "W")


class SpatialDropout1D(FeatureDropout):
    """:class:`SpatialDropout` for sequences ``([N,] T, C)``."""

    _places = ("T",)
    format = "NHWC"

    def __init__(self, initP: builtins.float = 0.5) -> None:
        super().__init__(initP)


class SpatialDropout2D(SpatialDropout):
    """:class:`SpatialDropout`, which with the `format` ``"NHWC"`` takes the channels last."""

    def __init__(self, initP: builtins.float = 0.5, format: str = "NCHW") -> None:
        super().__init__(initP)
        self._set_format(format)


class SpatialDropout3D(VolumetricDropout):
    """:class:`VolumetricDropout`, which with the `format` ``"NHWC"`` takes the channels last."""

    def __init__(self, initP: builtins.float = 0.5, format: str = "NCHW") -> None:
        super().__init__(initP)
        self._set_format(format)


class GaussianDropout(Masked):
    """In training, multiplies each element by normal noise of mean 1 and variance ``rate / (1 - rate)``."""

    def __init__(self, rate: builtins.float) -> None:
        self.rate = _probability("rate", rate)

    def _factor(self, x: Array) -> Array | builtins.float:
        rate = _probability("rate", self.rate)
        return normal(x.shape, x.dtype, 1, math.sqrt(rate / (1 - rate))) if self.train else 1


class WhiteNoise(Layer):
    """In training, adds normal noise to each element. Evaluation adds the `mean`."""

    _output_is_spare = _gradient_is_spare = True

    def __init__(self, mean: builtins.float = 0, stdev: builtins.float = 0.1) -> None:
        if not number("the standard deviation", stdev) >= 0:
            raise ValueError(f"expected a standard deviation of at least 0, got {stdev}")
        self.mean, self.std = number("mean", mean), float(stdev)

    def _forward(self, x: Array) -> Array:
        if not self.train:
            return each("shift", x, settings=(self.mean,))
        noise = normal(x.shape, x.dtype, self.mean, self.std)
        return each("add", x, noise, out=noise if x.flags.c_contiguous else None)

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

    _output_is_spare = True

    def _forward(self, x: list[Array]) -> Array:
        mean, log_variance = x
        if mean.shape != log_variance.shape:
            raise ValueError(f"expected two arrays of one shape, got {mean.shape} and {log_variance.shape}")
        self._saved = each("deviation", log_variance, normal(mean.shape, mean.dtype))
        return each("add", mean, self._saved)

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return [copy(dy), each("scaled_product", dy, self._saved, settings=(0.5,))]


def _probability(name: str, value: float) -> float:
    if not 0 <= number(name, value) < 1:
        raise ValueError(f"expected {name} of at least 0 and below 1, got {value}")
    return float(value)


def _times(x: Array, factor: Array | float, in_place: bool) -> Array:
    out = x if in_place else None
    if isinstance(factor, (int, float)):
        return x if in_place and factor == 1 else scaled(x, factor, out)
    return each("multiply", x, factor, out=out)
