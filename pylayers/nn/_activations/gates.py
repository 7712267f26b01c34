"""Activations that multiply their input by a gate between 0 and 1."""

from __future__ import annotations

from ... import ops
from ..._graph import Value
from ..._kernels.arrays import empty_like
from ..._types import Array
from ...ops._compute import elementwise
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT
from .._core.rearranging import AlongDimension, halves
from .pointwise import Pointwise

__all__ = ["GELU", "GatedLinearUnit", "HardSwish", "Mish", "SiLU"]


class GELU(Pointwise):
    r""":math:`x \Phi(x)`, where :math:`\Phi` is the standard normal distribution function.

    With ``approximate="tanh"``, :math:`\Phi(x)` is :math:`(1 + \tanh(\sqrt{2 / \pi} (x + 0.044715 x^3))) / 2`.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate
        self._settings()

    @property
    def _schema(self) -> ops.Schema:  # type: ignore[override]
        if self.approximate not in ("none", "tanh"):
            raise ValueError(f'expected approximate to be "none" or "tanh", got {self.approximate!r}')
        return ops.schema("gelu" if self.approximate == "none" else "gelu_tanh")


class SiLU(Pointwise, operator="silu"):
    """:math:`x / (1 + e^{-x})`, also known as swish."""


class HardSwish(Pointwise, operator="hard_swish"):
    r""":math:`x \min(\max(x + 3, 0), 6) / 6`, MobileNetV3's piecewise form of :class:`SiLU`.

    >>> nn.HardSwish().forward([-1.5, 0.0, 1.5, 4.0])
    array([-0.375,  0.   ,  1.125,  4.   ])
    """


class Mish(Pointwise, operator="mish"):
    r""":math:`x \tanh(\log(1 + e^x))`, without overflow."""


class GatedLinearUnit(AlongDimension, Layer):
    """The first half of a dimension, by default the last, times the sigmoid of the second half."""

    _donates = GRAD_INPUT

    def __init__(self, dimension: int = -1, *, axis: int | None = None) -> None:
        self._set_dimension(dimension, axis, default=-1)

    def _forward(self, x: Array) -> Array:
        axis = self._axis_in(x.shape)
        if x.shape[axis] % 2:
            raise ValueError(f"expected an even size in dimension {axis + 1}, got shape {x.shape}")
        self._saved = axis
        return elementwise("gated", *halves(x, axis))

    def _describe(self, x: Value) -> Value:
        value, gate = x.split(self._axis_in(x.shape), 2)
        return value * gate.apply("sigmoid")

    def _backward(self, x: Array, dy: Array) -> Array:
        dx = empty_like(x)
        of_value, of_gate = halves(dx, self._saved)
        elementwise("gated", dy, halves(x, self._saved)[1], out=of_value)
        elementwise("gated_gradient", self._result, dy, of_value, out=of_gate)
        return dx
