"""Convolutions of sequences."""

from __future__ import annotations

import builtins
from typing import Any, Self

from ..._types import Array
from ...ops._window import Pad, Window
from .._core.arguments import flag
from .standard import Convolving
from .transposed import Transposed

__all__ = ["TemporalConvolution", "TemporalFullConvolution", "TemporalRowConvolution"]


class OverFrames(Convolving):
    """A convolution of sequences ([N,] T, features)."""

    _sides = "W"
    featFirst = False

    def _images(self, x: Any) -> Any:
        return super()._images(x if self.featFirst else x.swapaxes(-1, -2))

    def _like_input(self, images: Any, x: Any) -> Any:
        return super()._like_input(images if self.featFirst else images.swapaxes(-1, -2), x)

    def _form(self, channels: int) -> str:
        return f"([N,] {channels}, T)" if self.featFirst else f"([N,] T, {channels})"


class TemporalConvolution(OverFrames):
    """Convolves ``([N,] T, inputFrameSize)`` to ``([N,] (T + 2 padW - kW) // dW + 1, outputFrameSize)``.

    `padW`, `dilationW` and `nGroup` are as in :class:`SpatialDilatedConvolution`: a pad of -1 keeps the length, and
    ``((kW - 1) * dilationW, 0)`` makes the layer causal. With `featFirst`, input and output are ``([N,] features, T)``.

    `weight` is ``(outputFrameSize, kW * inputFrameSize / nGroup)``, frame after frame, and `bias` is
    ``(outputFrameSize,)``.

    >>> nn.TemporalConvolution(4, 8, 3, padW=(4, 0), dilationW=2).forward(np.ones((5, 20, 4))).shape
    (5, 20, 8)
    """

    def __init__(
        self,
        inputFrameSize: int,
        outputFrameSize: int,
        kW: int,
        dW: int = 1,
        *,
        padW: Pad = 0,
        dilationW: int = 1,
        nGroup: int = 1,
        withBias: bool = True,
        featFirst: bool = False,
    ) -> None:
        self._set_window(inputFrameSize=inputFrameSize, outputFrameSize=outputFrameSize)
        self._set_window(kW=kW, dW=dW, padW=padW, dilationW=dilationW)
        self.featFirst = flag("featFirst", featFirst)
        features, _ = self._set_groups(nGroup, inputFrameSize, outputFrameSize)
        self._create((int(outputFrameSize), int(kW) * features), (int(outputFrameSize),), flag("withBias", withBias))

    def _filters(self, weight: Array, window: Window) -> Array:
        return super()._filters(weight, window).reshape(len(weight), window.kernel[0], -1).swapaxes(1, 2)


class TemporalFullConvolution(OverFrames, Transposed):
    """:class:`SpatialFullConvolution` for ``([N,] T, inputFrameSize)`` or, with `featFirst`, ``([N,] features, T)``.

    `weight` is ``(inputFrameSize, outputFrameSize / nGroup, kW)``.
    """

    _accept = Convolving._accept  # one array, and never a table

    def __init__(
        self,
        inputFrameSize: int,
        outputFrameSize: int,
        kW: int,
        dW: int = 1,
        *,
        padW: Pad = 0,
        adjW: int = 0,
        dilationW: int = 1,
        nGroup: int = 1,
        withBias: bool = True,
        featFirst: bool = False,
    ) -> None:
        self._set_window(inputFrameSize=inputFrameSize, outputFrameSize=outputFrameSize)
        self._set_window(kW=kW, dW=dW, padW=padW, adjW=adjW, dilationW=dilationW)
        self.featFirst = flag("featFirst", featFirst)
        self._create_transposed(inputFrameSize, outputFrameSize, nGroup, withBias)


class TemporalRowConvolution(OverFrames):
    """Convolves each feature of ``([N,] T, inputFrameSize)`` with a filter of its own.

    With `featFirst`, input and output are ``([N,] inputFrameSize, T)``. `weight` is ``(inputFrameSize, 1, kW)``.
    """

    def __init__(self, inputFrameSize: int, kW: int, dW: int = 1, featFirst: bool = False) -> None:
        self._set_window(inputFrameSize=inputFrameSize, kW=kW, dW=dW)
        self.featFirst = flag("featFirst", featFirst)
        self._create((int(inputFrameSize), 1, int(kW)), (int(inputFrameSize),))

    def _groups(self) -> int:
        return len(self.weight)

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.weight.size, stdv)
        return self
