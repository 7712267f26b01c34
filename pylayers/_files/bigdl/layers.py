"""Layers that only BigDL's files need."""

from ... import nn
from ..._types import Array
from ...nn._arguments import whole

__all__ = ["SoftMax"]


class SoftMax(nn.SoftMax):
    """Takes the dimensions from `pos` on as ``([N,] C)`` or ``([N,] C, H, W)``. A `pos` of 0 is the last."""

    def __init__(self, pos: int) -> None:
        super().__init__()
        self.pos = whole("pos", pos)

    def _axis_of(self, x: Array) -> int:
        later = x.ndim - self.pos if self.pos > 0 else -self.pos
        if not 0 <= later < min(x.ndim, 4):
            raise ValueError(f"expected an input with one to four dimensions from pos={self.pos} on, got {x.shape}")
        return x.ndim - (1 if later < 2 else 3)
