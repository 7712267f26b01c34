"""The container that runs its modules one after another."""

from __future__ import annotations

import builtins

from ..._kernels.arrays import conform
from ..._types import Activity
from .._core.errors import REFUSALS
from .._core.layer import as_activity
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

    def _forward(self, x: Activity) -> Activity:
        outputs: list[Activity] = []
        spare, earlier_shape = False, self._input_shape
        for position, child in enumerate(self.modules):
            try:
                x = self._run(position, x, spare)
            except REFUSALS:
                if position == 0 and child._input_shape is not None:  # nothing has moved on
                    self._input_shape = earlier_shape
                raise
            outputs.append(x)
            self._saved = outputs  # at once, so that each old output is free as soon as its layer has a new one
            spare = child._output_is_spare
        if self._is_built_in:
            self._output_is_spare = spare
        return x

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        modules, inputs, first = self.modules, [x, *(self._saved or ())], 0
        if not modules:  # no child will check it
            dy = conform(dy, as_activity(x))
        elif len(inputs) != len(modules) + 1:
            raise ValueError("its modules have changed since the latest forward")
        while not propagate and first < len(modules) - 1 and not modules[first]._needs_backward():
            first += 1
        spare = bool(self._given_spare)
        for position in range(len(modules) - 1, first - 1, -1):
            child = modules[position]
            # A first child that would only hand the spare array on must copy it, since the result is the caller's.
            spare = spare and (position > 0 or child._gradient_is_spare or self._given_spare is not None)
            dy = self._run_backward(position, inputs[position], dy, scale, propagate or position > first, spare)
            spare = child._gradient_is_spare and not child.keepGradInput
        if self._is_built_in:
            self._gradient_is_spare = spare
        return dy if propagate else None
