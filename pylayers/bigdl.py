"""The layers of loaded BigDL models whose meaning differs from that of their namesakes in :mod:`pylayers.nn`."""

import math

from . import nn
from ._graph import Value
from ._types import Array, Shape
from .nn._core.arguments import whole

__all__ = ["Add", "CAdd", "CMul", "PReLU", "SoftMax"]


def _only_long_axis(shape: Shape) -> int | None:
    """The one axis whose size is above 1, if there is just one."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    return axes[0] if len(axes) == 1 else None


def _placed(parameter: Array, x: Array | Value, axis: int | None) -> Array:
    """A view that pairs with `x` if they have as many elements, or lies along `axis`, or else broadcasts."""
    if parameter.size == x.size:
        return parameter.reshape(x.shape)
    if axis is not None and axis < x.ndim and parameter.ndim < x.ndim:
        parameter = parameter.reshape(-1, *[1] * (x.ndim - axis - 1))
    return nn.CMul._fitted(parameter, x)


class CMul(nn.CMul):
    """A `weight` with one size above 1 and fewer dimensions than the input is aligned with a sample's first ones."""

    @staticmethod
    def _fitted(parameter: Array, x: Array | Value) -> Array:
        return _placed(parameter, x, _only_long_axis((1, *parameter.shape)))


class CAdd(nn.CAdd):
    """A `bias` with one size above 1, other than its first, is aligned with the input's first dimensions."""

    @staticmethod
    def _fitted(parameter: Array, x: Array | Value) -> Array:
        return _placed(parameter, x, _only_long_axis(parameter.shape) or None)


class Add(nn.Add):
    """The flat `bias` covers a whole sample of any shape."""

    @staticmethod
    def _fitted(parameter: Array, x: Array | Value) -> Array:
        is_sample = x.ndim > 2 and parameter.size == math.prod(x.shape[1:])
        return parameter.reshape(x.shape[1:]) if is_sample else nn.Add._fitted(parameter, x)


class PReLU(nn.PReLU):
    """Takes three dimensions for one image."""

    def _slopes(self, x: Array | Value) -> Array:
        return super()._slopes(x[None] if x.ndim == 3 else x)


class SoftMax(nn.SoftMax):
    """Takes the dimensions from `pos` on as ``([N,] C)`` or ``([N,] C, H, W)``. A `pos` of 0 is the last."""

    def __init__(self, pos: int) -> None:
        super().__init__()
        self.pos = whole("pos", pos)

    def _axis_of(self, x: Array | Value) -> int:
        later = x.ndim - self.pos if self.pos > 0 else -self.pos
        if not 0 <= later < min(x.ndim, 4):
            raise ValueError(f"expected an input with one to four dimensions from pos={self.pos} on, got {x.shape}")
        return x.ndim - (1 if later < 2 else 3)
