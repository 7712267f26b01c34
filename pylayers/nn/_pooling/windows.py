"""Max and average pooling."""

from __future__ import annotations

import functools
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._pooling import Axis, Method, pool, pool_gradient, positions_of_maxima, sliding
from ...ops._window import Pad, Window
from .._core.arguments import flag, whole
from .._core.description import current_describer
from .._core.planar import PlanarLayer, as_pad, by

__all__ = [
    "SpatialAdaptiveAveragePooling",
    "SpatialAdaptiveMaxPooling",
    "SpatialAveragePooling",
    "SpatialDilatedMaxPooling",
    "SpatialMaxPooling",
    "TemporalMaxPooling",
    "VolumetricAveragePooling",
    "VolumetricDilatedMaxPooling",
    "VolumetricMaxPooling",
]


class Pooling(PlanarLayer):
    """A subclass says where its windows lie and what is taken from them."""

    def _method(self) -> Method:
        raise NotImplementedError

    def _axes(self, sizes: Shape) -> tuple[Axis, ...]:
        """The windows over planes of these sizes."""
        raise NotImplementedError

    def _forward_planes(self, x: Array) -> Array:
        method, axes = self._method(), self._axes(x.shape[2:])
        y, indices = pool(x, method, axes)
        self._saved = method, axes, indices
        return y

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        return pool_gradient(dy, *self._saved)


class MaxPooling(Pooling):
    def _method(self) -> Method:
        return Method.MAXIMUM

    @property
    def indices(self) -> Array | None:
        """Where in its flattened plane each maximum of the latest output lies, counted from 1."""
        if self._saved is None:
            return None
        positions = positions_of_maxima(self._saved[2], self._as_planes(self._result).shape)
        return self._as_given(positions.astype(np.intp) + 1, self._result)


class SlidingPooling(Pooling):
    """Windows of one size, set by the attributes k, d, pad and dilation with the letter of each axis."""

    def _set_windows(self, letters: str, **settings: tuple[Any, ...]) -> None:
        """None stands for Torch7's default: a stride of the kernel's size, no padding and no dilation."""
        for prefix, values in settings.items():
            for letter, value in zip(letters, values, strict=True):
                default = getattr(self, "k" + letter) if prefix == "d" else {"pad": 0, "dilation": 1}.get(prefix)
                name, given = prefix + letter, default if value is None else value
                setattr(self, name, as_pad(name, given) if prefix == "pad" else whole(name, given, 1))
        _checked_window(*self._window_settings())

    def _window_settings(self) -> tuple[Any, ...]:
        return self._per_axis("k"), self._per_axis("d"), self._per_axis("pad", 0), self._per_axis("dilation", 1)

    def _rounds_up(self) -> bool:
        return False

    def _axes(self, sizes: Shape) -> tuple[Axis, ...]:
        return _sliding_axes(sizes, self._rounds_up(), *self._window_settings())

    def _operator(self, x: Value) -> Any:
        method, window, ceil = self._method(), _checked_window(*self._window_settings()), self._rounds_up()
        if method == Method.MAXIMUM:
            return op.MaxPool.over(x, window, ceil)
        if method == Method.SUM:
            return op.SumPool.over(x, window, ceil)
        return op.AveragePool.over(x, window, ceil, method == Method.MEAN)

    def _describe_planes(self, x: Value) -> Value:
        current_describer().notes[id(self)] = x  # for a layer that undoes this one
        return self._operator(x)(x)


class RoundedPooling(SlidingPooling):
    """The output's size may be rounded either way."""

    ceil_mode = False

    def ceil(self) -> Self:
        """Round the output's size up, so that a last window may overhang the input."""
        self.ceil_mode = True
        return self

    def floor(self) -> Self:
        """Round the output's size down. This is the default."""
        self.ceil_mode = False
        return self

    def _rounds_up(self) -> bool:
        return bool(self.ceil_mode)


def _checked_window(kernel: Shape, stride: Shape, pad: tuple[Pad, ...], dilation: Shape) -> Window:
    window = Window(
        tuple(whole("a kernel", size, 1) for size in kernel),
        tuple(whole("a stride", step, 1) for step in stride),
        tuple(as_pad("a pad", amount) for amount in pad),
        tuple(whole("a dilation", step, 1) for step in dilation),
    )
    for size, amount in zip(window.kernel, window.pad, strict=True):
        if isinstance(amount, tuple) and max(amount) >= size:
            raise ValueError(f"expected a pair of pads that are smaller than the {by(kernel)} kernel, got {amount}")
        if not isinstance(amount, tuple) and 2 * amount > size:
            raise ValueError(f"expected padding of at most half the {by(kernel)} kernel, got {by(pad)}")
    return window


@functools.lru_cache(256)
def _sliding_axes(sizes: Shape, ceil: bool, *settings: Any) -> tuple[Axis, ...]:
    window = _checked_window(*settings)
    sides = zip(sizes, window.kernel, window.stride, *window.padding(sizes), window.dilation, strict=True)
    axes = tuple(sliding(*side, ceil=ceil) for side in sides)
    if any(axis.size < 1 or axis.outputs < 1 for axis in axes):
        wanted = f"a {by(window.spans())} window with padding {by(window.pad)}"
        raise ValueError(f"expected planes that hold {wanted}, got {by(sizes)}")
    return axes


class TemporalMaxPooling(MaxPooling, RoundedPooling):
    """The maximum of every `kW` frames of ``([batch,] frames, features)``, in steps of `dW` (by default `kW`).

    `padW` and `dilationW` are as in :class:`SpatialDilatedMaxPooling`. With `featFirst`, input and output are
    ``([batch,] features, frames)``.
    """

    _rank = 1
    featFirst = False

    def __init__(
        self, kW: int, dW: int | None = None, *, padW: Pad = 0, dilationW: int = 1, featFirst: bool = False
    ) -> None:
        self._set_windows("W", k=(kW,), d=(dW,), pad=(padW,), dilation=(dilationW,))
        self.featFirst = flag("featFirst", featFirst)

    def _has_planes_last(self) -> bool:
        return not self.featFirst


class SpatialMaxPooling(MaxPooling, RoundedPooling):
    """The maximum of each `kW` by `kH` window of ``([batch,] planes, height, width)``.

    The steps `dW` and `dH` default to the window's size. The output is ``(width + 2 * padW - kW) / dW + 1`` wide,
    rounded down unless :meth:`ceil` was called. Padding is ignored. A pad of -1 keeps ``ceil(width / dW)`` columns,
    and a pair gives the amounts before and after. The gradient goes to the first of equal maxima.

    >>> nn.SpatialMaxPooling(2, 2).forward(np.arange(8.0).reshape(1, 2, 4))
    array([[[5., 7.]]])
    """

    def __init__(
        self, kW: int, kH: int, dW: int | None = None, dH: int | None = None, padW: Pad = 0, padH: Pad = 0
    ) -> None:
        self._set_windows("WH", k=(kW, kH), d=(dW, dH), pad=(padW, padH))


class SpatialDilatedMaxPooling(SpatialMaxPooling):
    """:class:`SpatialMaxPooling` of elements that lie `dilationW` and `dilationH` apart."""

    def __init__(
        self,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
        padW: Pad = 0,
        padH: Pad = 0,
        dilationW: int = 1,
        dilationH: int = 1,
    ) -> None:
        self._set_windows("WH", k=(kW, kH), d=(dW, dH), pad=(padW, padH), dilation=(dilationW, dilationH))


class VolumetricMaxPooling(MaxPooling, RoundedPooling):
    """:class:`SpatialMaxPooling` for ``([batch,] planes, time, height, width)``."""

    _rank = 3

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: Pad = 0,
        padW: Pad = 0,
        padH: Pad = 0,
    ) -> None:
        self._set_windows("TWH", k=(kT, kW, kH), d=(dT, dW, dH), pad=(padT, padW, padH))


class VolumetricDilatedMaxPooling(VolumetricMaxPooling):
    """:class:`VolumetricMaxPooling` of elements that lie `dilationT`, `dilationW` and `dilationH` apart."""

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: Pad = 0,
        padW: Pad = 0,
        padH: Pad = 0,
        dilationT: int = 1,
        dilationW: int = 1,
        dilationH: int = 1,
    ) -> None:
        super().__init__(kT, kW, kH, dT, dW, dH, padT, padW, padH)
        self._set_windows("TWH", dilation=(dilationT, dilationW, dilationH))


class AveragePooling(RoundedPooling):
    count_include_pad = True
    divide = True

    def setCountIncludePad(self) -> Self:
        """Count the padding as zeros. This is the default."""
        self.count_include_pad = True
        return self

    def setCountExcludePad(self) -> Self:
        """Average only what lies inside the input."""
        self.count_include_pad = False
        return self

    def _method(self) -> Method:
        if not self.divide:
            return Method.SUM
        return Method.MEAN if self.count_include_pad else Method.MEAN_INSIDE


class SpatialAveragePooling(AveragePooling):
    """The mean of each `kW` by `kH` window of ``([batch,] planes, height, width)``.

    Sizes are as in :class:`SpatialMaxPooling`, but **the steps default to 1**. After :meth:`ceil`, the part of a
    window that overhangs the padding does not count. Set `divide` to False for the sum of each window instead.
    """

    def __init__(self, kW: int, kH: int, dW: int = 1, dH: int = 1, padW: Pad = 0, padH: Pad = 0) -> None:
        steps = (1 if dW is None else dW, 1 if dH is None else dH)
        self._set_windows("WH", k=(kW, kH), d=steps, pad=(padW, padH))


class VolumetricAveragePooling(AveragePooling):
    """The mean of each window of ``([batch,] planes, time, height, width)``. The steps default to the window's size."""

    _rank = 3

    def __init__(
        self,
        kT: int,
        kW: int,
        kH: int,
        dT: int | None = None,
        dW: int | None = None,
        dH: int | None = None,
        padT: Pad = 0,
        padW: Pad = 0,
        padH: Pad = 0,
    ) -> None:
        self._set_windows("TWH", k=(kT, kW, kH), d=(dT, dW, dH), pad=(padT, padW, padH))


class AdaptivePooling(Pooling):
    def __init__(self, W: int, H: int) -> None:
        self.W, self.H = whole("W", W, 1), whole("H", H, 1)

    def _axes(self, sizes: Shape) -> tuple[Axis, ...]:
        if 0 in sizes:
            raise ValueError(f"expected planes of at least 1x1, got {by(sizes)}")
        return Axis(sizes[0], whole("H", self.H, 1)), Axis(sizes[1], whole("W", self.W, 1))

    def _describe_planes(self, x: Value) -> Value:
        counts = tuple(axis.outputs for axis in self._axes(x.shape[2:]))
        kind = "max" if self._method() == Method.MAXIMUM else "mean"
        return x.reduce(kind, (2, 3), keepdims=True) if counts == (1, 1) else op.AdaptivePool(kind, counts)(x)


class SpatialAdaptiveMaxPooling(MaxPooling, AdaptivePooling):
    """Max pooling of ``([batch,] planes, height, width)`` to `H` by `W`, whatever the input's size.

    Column ``i`` covers the input's from ``floor(i * width / W)`` up to ``ceil((i + 1) * width / W)``.
    """


class SpatialAdaptiveAveragePooling(AdaptivePooling):
    """The means over the windows of :class:`SpatialAdaptiveMaxPooling`. With ``(1, 1)`` it is a global average."""

    def _method(self) -> Method:
        return Method.MEAN
