"""Layers that apply one function to each element. The output has the input's shape, type and memory order."""

from __future__ import annotations

import builtins
import math
from typing import Any, ClassVar

from .. import ops
from .._runtime.dispatch import kernels
from .._types import Array
from ..ops._compute import each
from ._arguments import number
from ._layer import Layer

__all__ = [
    "ELU",
    "GELU",
    "Abs",
    "BinaryThreshold",
    "Clamp",
    "Exp",
    "HardShrink",
    "HardSigmoid",
    "HardTanh",
    "LeakyReLU",
    "Log",
    "LogSigmoid",
    "Power",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "SoftPlus",
    "SoftShrink",
    "SoftSign",
    "Sqrt",
    "Square",
    "Tanh",
    "TanhShrink",
    "Threshold",
]


class Pointwise(Layer):
    """The layer for an operator of `pylayers.ops`, whose schema decides when it can run in place."""

    _refuses_by_shape = True
    _schema: ClassVar[ops.Schema]
    _setting_names: ClassVar[tuple[str, ...]] = ()  # the attributes that hold the operator's arguments
    _gradient_is_spare = True

    def __init_subclass__(cls, operator: str = "", settings: tuple[str, ...] = ()) -> None:
        super().__init_subclass__()
        if operator:
            cls._schema, cls._setting_names = ops.schema(operator), settings

    def _configure(self, *values: Any, inplace: bool = False) -> None:
        for name, argument, value in zip(self._setting_names, self._schema.arguments, values, strict=True):
            setattr(self, name, number(argument, value))
        self.inplace = bool(inplace)
        self._settings()

    def _settings(self) -> tuple[builtins.float, ...]:
        settings: tuple[builtins.float, ...] = ()
        for name in self._setting_names:
            settings += (getattr(self, name),)
        if check := self._schema.check_arguments:
            check(*settings)
        return settings

    def _forward(self, x: Array) -> Array:
        schema, settings = self._schema, self._settings() if self._setting_names else ()
        in_place = self.inplace and self._may_overwrite(x) and not schema.keeps_input(*settings)
        y = kernels[x.itemsize].elementwise.each(schema.name, (x,), settings, x if in_place else None)
        from_output = in_place or schema.gradient_needs == "output"
        self._saved = settings, from_output
        self._output_is_spare = not from_output and self._gradient_is_spare
        return y

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        if not propagate:
            return None
        settings, from_output = self._saved
        out = dy if (self.inplace or self._given_spare) and self._may_overwrite_gradient(dy) else None
        name: Any = self._schema.gradient
        return kernels[dy.itemsize].elementwise.each(name, (self._result if from_output else x, dy), settings, out)


class HardSigmoid(Pointwise, operator="hard_sigmoid"):
    """0 below -2.5, 1 above 2.5, and :math:`0.2x + 0.5` between. The slope at the two corners is 0.2.

    >>> nn.HardSigmoid().forward([-3.0, 0.0, 1.0, 2.5])
    array([0. , 0.5, 0.7, 1. ])
    """


class Abs(Pointwise, operator="abs"):
    """:math:`|x|`. The slope is 1 where :math:`x > 0` and -1 everywhere else, 0 included."""


class ELU(Pointwise, operator="elu", settings=("alpha",)):
    r""":math:`x` for :math:`x > 0`, else :math:`\alpha (e^x - 1)`, for an `alpha` of at least 0.

    The gradient is computed from the output alone, so both passes can run in place.
    """

    def __init__(self, alpha: builtins.float = 1, inplace: bool = False) -> None:
        self._configure(alpha, inplace=inplace)


class ReLU(Pointwise, operator="relu"):
    r""":math:`\max(x, 0)`. The slope at 0 is 0."""

    def __init__(self, inplace: bool = False) -> None:
        self._configure(inplace=inplace)


class LeakyReLU(Pointwise, operator="leaky_relu", settings=("negval",)):
    """:math:`x` for :math:`x > 0`, else `negval` times :math:`x`. A negative `negval` never runs in place."""

    def __init__(self, negval: builtins.float = 0.01, inplace: bool = False) -> None:
        if isinstance(negval, bool):  # Torch7's LeakyReLU(true)
            negval, inplace = 0.01, bool(negval)
        self._configure(negval, inplace=inplace)


class Threshold(Pointwise, operator="threshold", settings=("threshold", "val")):
    """:math:`x` where it is above `th`, and `v` elsewhere. With `v` above `th` it never runs in place."""

    def __init__(self, th: builtins.float = 1e-6, v: builtins.float = 0, inplace: bool = False) -> None:
        self._configure(th, v, inplace=inplace)


class HardTanh(Pointwise, operator="hard_tanh", settings=("min_val", "max_val")):
    """:math:`x` clipped to the range from `min_value` to `max_value`. The slope at the bounds is 0."""

    def __init__(self, min_value: builtins.float = -1, max_value: builtins.float = 1, inplace: bool = False) -> None:
        self._configure(min_value, max_value, inplace=inplace)


class Tanh(Pointwise, operator="tanh"):
    r""":math:`\tanh x`."""


class Sigmoid(Pointwise, operator="sigmoid"):
    """:math:`1 / (1 + e^{-x})`."""


class SoftPlus(Pointwise, operator="softplus", settings=("beta",)):
    r""":math:`\log(1 + e^{\beta x}) / \beta`, without overflow."""

    def __init__(self, beta: builtins.float = 1) -> None:
        self._configure(beta)


class Exp(Pointwise, operator="exp"):
    """:math:`e^x`."""


class Log(Pointwise, operator="log"):
    r""":math:`\log x`."""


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


class Clamp(HardTanh):
    """:class:`HardTanh` under another name."""


class ReLU6(HardTanh):
    """:math:`x` clipped to the range from 0 to 6. The slope at the bounds is 0."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 6, inplace)


class HardShrink(Pointwise, operator="hard_shrink", settings=("lambda_",)):
    r""":math:`x` where :math:`|x| > \lambda`, and 0 elsewhere."""

    def __init__(self, lambda_: builtins.float = 0.5) -> None:
        self._configure(lambda_)


class SoftShrink(Pointwise, operator="soft_shrink", settings=("lambda_",)):
    r""":math:`x` moved towards 0 by :math:`\lambda`, but not past it."""

    def __init__(self, lambda_: builtins.float = 0.5) -> None:
        self._configure(lambda_)


class SoftSign(Pointwise, operator="soft_sign"):
    """:math:`x / (1 + |x|)`."""


class TanhShrink(Pointwise, operator="tanh_shrink"):
    r""":math:`x - \tanh x`, accurate near 0 too."""


class LogSigmoid(Pointwise, operator="log_sigmoid"):
    r""":math:`-\log(1 + e^{-x})`, without overflow."""


class BinaryThreshold(Pointwise, operator="binary_threshold", settings=("th",)):
    """1 where :math:`x` is above `th`, and 0 elsewhere. The gradient is 0."""

    def __init__(self, th: builtins.float = 1e-6, inplace: bool = False) -> None:
        self._configure(th, inplace=inplace)


class Square(Pointwise, operator="square"):
    """:math:`x^2`."""


class Sqrt(Pointwise, operator="sqrt"):
    r""":math:`\sqrt{x}`. The slope at 0 is taken as 0. As in Torch7, `b` has no effect."""

    def __init__(self, b: builtins.float = 0) -> None:
        self.eps = number("b", b)


class Power(Layer):
    r""":math:`x^p`. Negative :math:`x` give NaN unless `p` is whole.

    Whole powers below 15 in size are products. Others go through the logarithm, and lose about
    :math:`|p \log x|` units in the last place.
    """

    _output_is_spare = _gradient_is_spare = True

    def __init__(self, p: builtins.float) -> None:
        self.pow = number("p", p)

    def _forward(self, x: Array) -> Array:
        self._saved = name, settings = power_function(number("p", self.pow))
        return each(name, x, settings=settings)

    def _backward(self, x: Array, dy: Array) -> Array:
        name, settings = self._saved
        if name == "whole_power":
            settings += (settings[0] and settings[0] - 1,)  # x**0 has no slope, even where 1 / x is infinite
        return each(f"{name}_gradient", x, dy, settings=settings, out=dy if self._may_overwrite_gradient(dy) else None)


def power_function(p: float) -> tuple[str, tuple[float, ...]]:
    """The scalar function that suits the exponent, and its settings."""
    if p == 2:
        return "square", ()
    if p % 1 == 0 and abs(p) < 15:
        return "whole_power", (p,)
    return "real_power", (p, {0.0: 1, 1.0: -1}.get(p % 2, math.nan))
