"""Containers whose output is the table of their children's outputs."""

from __future__ import annotations

import builtins

from ..._kernels.arrays import shape_of
from ..._types import Activity
from .._core.description import describe
from .._core.fusion import DEFERS, DeferredOutput, run_deferring
from .._core.ownership import RELAYED
from .._core.rearranging import expect_table
from .container import Container
from .fan_out import run_all, run_all_backward

__all__ = ["ConcatTable", "ParallelTable"]


class Branching(Container):
    """A container whose output is the table of its children's."""

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if not isinstance(gradOutput, (list, tuple)) or len(gradOutput) != len(self.modules):
            raise ValueError(f"expected gradOutput of shapes {shape_of(self._result)}, got {shape_of(gradOutput)}")
        return super()._accept_gradient(gradOutput, x)


class ConcatTable(Branching):
    """Gives the same input to each module, and returns the table of their outputs."""

    _donates = RELAYED
    _fusion = DEFERS
    output = DeferredOutput()

    def _forward(self, x: Activity) -> list[Activity]:
        if self._may_defer and not isinstance(x, (list, tuple)):
            return [run_deferring(self, position, x) for position in range(len(self.modules))]
        return run_all(self, x)

    def _describe(self, x: Activity) -> list[Activity]:
        return [describe(child, x, position) for position, child in enumerate(self.modules)]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        return run_all_backward(self, x, dy, scale, propagate)


class ParallelTable(Branching):
    """Applies the i-th module to the i-th item of a table."""

    def _forward(self, x: Activity) -> list[Activity]:
        if not isinstance(x, (list, tuple)) or len(x) != len(self.modules):
            found = f"one of {len(x)}" if isinstance(x, (list, tuple)) else f"an array of shape {shape_of(x)}"
            raise ValueError(f"expected a table of {len(self.modules)} items, got {found}")
        return [self._run(position, item) for position, item in enumerate(x)]

    def _describe(self, x: Activity) -> list[Activity]:
        expect_table(x, len(self.modules))
        return [describe(child, x[position], position) for position, child in enumerate(self.modules)]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        gradients = [self._run_backward(i, item, dy[i], scale, propagate) for i, item in enumerate(x)]
        return gradients if propagate else None
