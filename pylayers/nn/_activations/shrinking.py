"""Activations that pull their input towards zero."""

from __future__ import annotations

import builtins

from .pointwise import Pointwise

__all__ = ["HardShrink", "SoftShrink", "TanhShrink"]


class HardShrink(Pointwise, operator="hard_shrink", settings=("lambda_",)):
    r""":math:`x` where :math:`|x| > \lambda`, and 0 elsewhere."""

    def __init__(self, lambda_: builtins.float = 0.5) -> None:
        self._configure(lambda_)


class SoftShrink(Pointwise, operator="soft_shrink", settings=("lambda_",)):
    r""":math:`x` moved towards 0 by :math:`\lambda`, but not past it."""

    def __init__(self, lambda_: builtins.float = 0.5) -> None:
        self._configure(lambda_)


class TanhShrink(Pointwise, operator="tanh_shrink"):
    r""":math:`x - \tanh x`, accurate near 0 too."""
