"""The container that runs its modules one after another."""

from __future__ import annotations

import builtins

from ..._kernels.arrays import conform
from ..._types import Activity
from .._core.description import describe
from .._core.drawing import Wiring
from .._core.errors import REFUSALS
from .._core.fusion import DEFERS, DeferredOutput, run_deferring, takes_deferred
from .._core.layer import as_activity
from .._core.ownership import RELAYED
from .container import Container

__all__ = ["Sequential"]


class Sequential(Container):
    """Feeds each module's output to the next.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.ELU()).add(nn.Linear(8, 2))
    >>> model
    Sequential
      [0] Linear(4, 8)
      [1] ELU()
      [2] Linear(8, 2)
    >>> model.forward(np.ones((5, 4))).shape
    (5, 2)
    """

    _donates = RELAYED
    _fusion = DEFERS
    output = DeferredOutput()

    def _wiring(self) -> Wiring:
        return Wiring(1, [[position] for position in range(len(self.modules))], [len(self.modules)], {})

    def _forward(self, x: Activity) -> Activity:
        outputs: list[Activity] = []
        earlier_shape = self._input_shape
        for position, child in enumerate(self.modules):
            try:
                if child._fusion & DEFERS and self._reader_takes_deferred(position):
                    x = run_deferring(self, position, x, position > 0)
                else:
                    x = self._run(position, x, position > 0)
            except REFUSALS:
                if position == 0 and child._input_shape is not None:  # no child has run: the earlier forward stands
                    self._input_shape = earlier_shape
                raise
            outputs.append(x)
            self._saved = outputs  # at once, so that each old output is freed as soon as its layer has a new one
        return x

    def _reader_takes_deferred(self, position: int) -> bool:
        return takes_deferred(self.modules[position + 1]) if position + 1 < len(self.modules) else self._may_defer

    def _describe(self, x: Activity) -> Activity:
        for position, child in enumerate(self.modules):
            x = describe(child, x, position)
        return x

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        modules, inputs, first = self.modules, [x, *(self._saved or ())], 0
        if not modules:  # otherwise the last child checks gradOutput
            dy = conform(dy, as_activity(x))
        elif len(inputs) != len(modules) + 1:
            raise ValueError("its modules have changed since the latest forward")
        while not propagate and first < len(modules) - 1 and not modules[first]._needs_backward():
            first += 1
        for position in range(len(modules) - 1, first - 1, -1):
            dy = self._run_backward(position, inputs[position], dy, scale, propagate or position > first, donate=True)
        return dy if propagate else None
