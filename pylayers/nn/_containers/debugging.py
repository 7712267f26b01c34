"""Layers that report on what passes through them."""

from __future__ import annotations

import builtins
import itertools
import time

from ..._kernels.arrays import shape_of
from ..._types import Activity
from ...ops._compute import elementwise_sum
from .._core.arguments import whole
from .._core.module import Module
from .._core.ownership import NOTHING
from .._shape.reshaping import Identity
from .decorators import Decorator, float_arrays

__all__ = ["NaN", "PrintSize", "Profile"]


class NaN(Decorator):
    """Raises ValueError when a module's output or gradients contain NaN, and says where it was first seen.

    The message shows `id`, by default a running number.
    """

    _donates = NOTHING
    _stays_in_python = True
    _ids = itertools.count(1)

    def __init__(self, module: Module, id: int | str | None = None) -> None:
        super().__init__(module)
        self.id = next(self._ids) if id is None else id

    def _repr_arguments(self) -> str:
        return str(self.id)

    def _check(self, **places: Activity) -> None:
        """Raise if the last of `places`, the result, has a NaN. The message names the first place that has one."""
        if _has_nan(list(places.values())[-1]):
            place = next(name for name, value in places.items() if _has_nan(value))
            raise ValueError(f"NaN found in {place} of {self[0]._label()}")

    def _forward(self, x: Activity) -> Activity:
        y = self._run(0, x)  # never in place: the input is needed to find the cause
        self._check(input=x, parameters=self.parameters()[0], output=y)
        return y

    _describe = Decorator._describe

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        dx = self._run_backward(0, x, dy, scale, propagate)
        self._check(gradOutput=dy, gradInput=dx)
        if scale is not None:
            self._check(gradOutput=dy, gradParameters=self.parameters()[1])
        return dx


def _has_nan(value: Activity) -> bool:
    return any(elementwise_sum("is_nan", array) for array in float_arrays(value))


class Profile(Decorator):
    """Prints the time that a module took, after every `print_interval` forward passes, and likewise backward."""

    _stays_in_python = True

    def __init__(self, module: Module, print_interval: int = 100, name: str | None = None) -> None:
        super().__init__(module)
        self.print_interval = whole("print_interval", print_interval, 1)
        self.name = type(module).__name__ if name is None else name
        self.numFwds = self.numBwds = 0
        self.summedFwdTime = self.summedBwdTime = 0.0

    def _tally(self, kind: str, passes: int, seconds: builtins.float) -> tuple[int, builtins.float]:
        if passes < self.print_interval:
            return passes, seconds
        print(f"{self.name} took {seconds:.3f} seconds for {passes} {kind} passes")
        return 0, 0.0

    def _forward(self, x: Activity) -> Activity:
        start = time.perf_counter()
        y = super()._forward(x)
        seconds = self.summedFwdTime + time.perf_counter() - start
        self.numFwds, self.summedFwdTime = self._tally("forward", self.numFwds + 1, seconds)
        return y

    _describe = Decorator._describe

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        start = time.perf_counter()
        dx = super()._gradients(x, dy, scale, propagate)
        seconds = self.summedBwdTime + time.perf_counter() - start
        self.numBwds, self.summedBwdTime = self._tally("backward", self.numBwds + 1, seconds)
        return dx


class PrintSize(Identity):
    """Prints the shapes of what passes through it, forwards and backwards.

    >>> y = nn.PrintSize("hidden").forward(np.ones((2, 3)))
    hidden: input (2, 3)
    """

    _stays_in_python = True

    def __init__(self, name: str = "PrintSize") -> None:
        self.prefix = name

    def _forward(self, x: Activity) -> Activity:
        print(f"{self.prefix}: input {shape_of(x)}")
        return x

    _describe = Identity._describe

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        print(f"{self.prefix}: gradOutput {shape_of(dy)}")
        return dy
