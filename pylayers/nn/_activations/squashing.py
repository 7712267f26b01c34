"""Activations that squeeze their input into a bounded range."""

from __future__ import annotations

import builtins

from .pointwise import Pointwise

__all__ = ["BinaryThreshold", "Clamp", "HardSigmoid", "HardTanh", "LogSigmoid", "Sigmoid", "SoftSign", "Tanh"]


class HardSigmoid(Pointwise, operator="hard_sigmoid"):
    """0 below -2.5, 1 above 2.5, and :math:`0.2x + 0.5` between. The slope at the two corners is 0.2.

    >>> nn.HardSigmoid().forward([-3.0, 0.0, 1.0, 2.5])
    array([0. , 0.5, 0.7, 1. ])
    """


class HardTanh(Pointwise, operator="hard_tanh", settings=("min_val", "max_val")):
    """:math:`x` clipped to the range from `min_value` to `max_value`. The slope at the bounds is 0."""

    def __init__(self, min_value: builtins.float = -1, max_value: builtins.float = 1, inplace: bool = False) -> None:
        self._configure(min_value, max_value, inplace=inplace)


class Tanh(Pointwise, operator="tanh"):
    r""":math:`\tanh x`."""


class Sigmoid(Pointwise, operator="sigmoid"):
    """:math:`1 / (1 + e^{-x})`."""


class Clamp(HardTanh):
    """:class:`HardTanh` under another name."""


class SoftSign(Pointwise, operator="soft_sign"):
    """:math:`x / (1 + |x|)`."""


class LogSigmoid(Pointwise, operator="log_sigmoid"):
    r""":math:`-\log(1 + e^{-x})`, without overflow."""


class BinaryThreshold(Pointwise, operator="binary_threshold", settings=("th",)):
    """1 where :math:`x` is above `th`, and 0 elsewhere. The gradient is 0."""

    def __init__(self, th: builtins.float = 1e-6, inplace: bool = False) -> None:
        self._configure(th, inplace=inplace)
