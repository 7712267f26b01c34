"""Layers that zero random elements in training mode. They follow `pylayers.manual_seed`."""

from __future__ import annotations

import builtins
from typing import ClassVar, Self

from ..._graph import Value
from ..._runtime.random import new_key
from ..._types import Array, Shape
from ...ops._compute import bernoulli, elementwise, scaled
from ...ops._random import RandomMask
from .._core.arguments import flag, number
from .._core.layer import Layer, expect_rank
from .._core.ownership import GRAD_INPUT, OUTPUT

__all__ = ["Dropout", "SpatialDropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "VolumetricDropout"]


class Masked(Layer):
    """A layer that multiplies its input and its gradient by one factor: a random array, or a number."""

    _donates = OUTPUT | GRAD_INPUT

    def _factor(self, x: Array) -> Array | RandomMask | builtins.float:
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
        self.v2, self.inplace, self.stochastic_inference = (
            not flag("v1", v1),
            flag("inplace", inplace),
            flag("stochasticInference", stochasticInference),
        )

    def setp(self, p: builtins.float) -> Self:
        """Change the probability of dropping."""
        self.p = probability("p", p)
        return self

    def _mask_shape(self, x: Array | Value) -> Shape:
        return x.shape

    def _factor(self, x: Array) -> Array | RandomMask | builtins.float:
        kept, shape = 1 - probability("p", self.p), self._mask_shape(x)
        if kept < 1 and (self.train or self.stochastic_inference):
            value = 1 / kept if self.v2 else 1
            if shape == x.shape and x.flags.c_contiguous:  # the order in which a mask is drawn
                return RandomMask(new_key(), kept, value)
            return bernoulli(shape, x.dtype, kept, value)
        return 1 if self.v2 else kept

    def _describe(self, x: Value) -> Value:
        self._mask_shape(x)  # which refuses a wrong rank
        kept = 1 - probability("p", self.p)
        if kept < 1 and self.stochastic_inference:
            raise ValueError("with stochasticInference it is random in evaluate mode too")
        return x if self.v2 else x * kept


class FeatureDropout(Dropout):
    """Drops whole features. As in both Torch7 and BigDL, nothing is divided, and evaluation multiplies by ``1 - p``."""

    _places: ClassVar[tuple[str, ...]]  # the dimensions over which a feature extends
    format = "NCHW"

    def __init__(self, p: builtins.float = 0.5, stochasticInference: bool = False) -> None:
        super().__init__(p, v1=True, stochasticInference=stochasticInference)

    def _mask_shape(self, x: Array | Value) -> Shape:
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


def probability(name: str, value: float) -> float:
    if not 0 <= number(name, value) < 1:
        raise ValueError(f"expected {name} of at least 0 and below 1, got {value}")
    return float(value)


def _times(x: Array, factor: Array | RandomMask | float, in_place: bool) -> Array:
    if isinstance(factor, RandomMask):
        return factor.times(x, in_place)
    out = x if in_place else None
    if isinstance(factor, (int, float)):
        return x if in_place and factor == 1 else scaled(x, factor, out)
    return elementwise("multiply", x, factor, out=out)
