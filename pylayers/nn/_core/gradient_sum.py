"""Adds up the gradients of a value that several modules read."""

from __future__ import annotations

from ..._kernels.arrays import as_real
from ..._trees import map_leaves
from ..._types import Activity
from ...ops._compute import elementwise
from .module import Module


class GradientSum:
    """Adds up the gradients that meet at a fan-out, in place where one of them is spare. None counts as zero."""

    def __init__(self) -> None:
        self.value: Activity = None
        self.is_spare = False

    def add(self, gradient: Activity, source: Module | None = None) -> None:
        if gradient is None:
            return
        spare = source is not None and source._gradient_is_spare and not source.keepGradInput
        if self.value is None:
            self.value, self.is_spare = gradient, spare
        elif isinstance(gradient, (list, tuple, dict)):
            self.value, self.is_spare = map_leaves(_add, self.value, gradient), False
        else:
            self.value, self.is_spare = _add(self.value, gradient, self.is_spare, spare), True


def _add(a: Activity, b: Activity, a_is_spare: bool = False, b_is_spare: bool = False) -> Activity:
    if a is None or b is None:
        return b if a is None else a
    a = as_real(a)
    b = as_real(b, a.dtype)
    return elementwise("add", a, b, out=a if a_is_spare else b if b_is_spare else None)
